// A team with every kind of callback. The one that the case file names returns or throws the case's value.
const { appendFileSync, readFileSync } = require('node:fs')
const { z } = require('zod')
const { defineTool } = require('../../../dist')
const { buildValue } = require('./values')

const throwValue = (value) => {
  throw value
}
const COMMON_SHAPES = {
  returns: (value) => value,
  throws: throwValue,
  'throws an Error with': (value) => throwValue(Object.assign(new Error(), { message: value, cause: value })),
}
const GATE_SHAPES = {
  'denies with': (reason) => ({ action: 'deny', reason }),
  'suspends with': (reason) => ({ action: 'suspend', reason }),
}
const buildReply = (content) => ({ content, stop: 'end', usage: { input_tokens: 1, output_tokens: 1 } })

/** For each callback, the positions that a value can take apart from `COMMON_SHAPES`. */
const SHAPES = {
  execute: { 'returns as data': (data) => ({ data }), 'returns as an error': (data) => ({ data, isError: true }) },
  preview: {},
  handle: {
    publishes: (payload, _message, { bus }) => bus.publish({ type: 'note', payload }),
    'publishes the type': (type, _message, { bus }) => bus.publish({ type, payload: 1 }),
    writes: (value, _message, { state }) => state.set('key', value),
    'writes the key': (key, _message, { state }) => state.set(key, 1),
  },
  'adapter.chat': {
    'replies with the text': (text) => buildReply([{ type: 'text', text }]),
    'calls a tool with': (value) => buildReply([{ type: 'tool_use', id: 'call', name: 'probe', input: { value } }]),
    'reports the usage': (value) => ({
      ...buildReply([{ type: 'text', text: 'Done.' }]),
      usage: { input_tokens: value, output_tokens: value },
    }),
  },
  onToolCall: GATE_SHAPES,
  onPlanReady: GATE_SHAPES,
  onTaskDispatch: GATE_SHAPES,
  onPlanPatch: GATE_SHAPES,
  onApprovalRequest: {},
  beforeRun: { 'returns as the prompt': (prompt) => ({ prompt }) },
  afterRun: {
    'returns as the output': (output, result) => ({ ...result, output }),
    'returns as structured': (structured, result) => ({ ...result, structured }),
  },
  onTaskOutcome: {
    'gives the reason': (reason) => ({ reason, addTasks: [{ title: 'added', assignee: 'coder' }] }),
    'adds the title': (title) => ({ reason: 'More.', addTasks: [{ title, assignee: 'coder' }] }),
  },
  'executionRouter.decide': {
    'gives the reason': (reason) => ({ mode: 'single', reasons: [reason], routerVersion: '1' }),
  },
  estimateCost: {},
  'resultCache.get': { 'returns as the output': (output) => ({ output }) },
  'resultCache.set': {},
  'sharedMemoryStore.list': {
    'returns as a value': (value) => [{ key: 'key', value }],
    'returns as a key': (key) => [{ key, value: 1 }],
  },
  'sharedMemoryStore.set': {},
}

const CALLBACK_SITES = Object.entries(SHAPES).flatMap(([callback, shapes]) =>
  Object.keys({ ...COMMON_SHAPES, ...shapes }).map((shape) => `${callback} ${shape}`),
)

function buildOptions(effectLogPath) {
  const buildCallback =
    (name, getDefault = () => undefined) =>
    (...parameters) => {
      const { site = '', valueName } = JSON.parse(readFileSync(`${effectLogPath}.case`, 'utf8'))
      if (!site.startsWith(`${name} `)) return getDefault(...parameters)
      appendFileSync(effectLogPath, `${JSON.stringify({ site, valueName })}\n`)
      return { ...COMMON_SHAPES, ...SHAPES[name] }[site.slice(name.length + 1)](buildValue(valueName), ...parameters)
    }
  const buildGate = (name) => buildCallback(name, () => true)
  const probe = defineTool({
    name: 'probe',
    description: 'Takes any value.',
    inputSchema: z.looseObject({}),
    requireApproval: true,
    preview: buildCallback('preview', () => 'A preview.'),
    execute: buildCallback('execute', () => 'Probed.'),
  })
  const limits = { customTools: [probe], maxModelAttempts: 1, maxTurns: 3 }
  const chat = buildCallback('adapter.chat', () => buildReply([{ type: 'text', text: 'Done.' }]))
  const patchOnce = ({ task }) =>
    task.title === 'code' ? { reason: 'More.', addTasks: [{ title: 'added', assignee: 'adapted' }] } : undefined
  const team = {
    name: 'callbacks',
    agents: [
      { name: 'operator', ...limits, beforeRun: buildCallback('beforeRun'), afterRun: buildCallback('afterRun') },
      { name: 'adapted', ...limits, adapter: { name: 'custom', chat } },
      { name: 'coder', readOnly: true, handle: buildCallback('handle', (_message, { state }) => state.set('key', 1)) },
    ],
    onToolCall: buildGate('onToolCall'),
    onPlanReady: buildGate('onPlanReady'),
    onTaskDispatch: buildGate('onTaskDispatch'),
    onApprovalRequest: buildCallback('onApprovalRequest'),
    executionRouter: { version: '1', decide: buildCallback('executionRouter.decide') },
    recovery: {
      mode: 'repairable',
      maxPlanRevisions: 1,
      onTaskOutcome: buildCallback('onTaskOutcome', patchOnce),
      onPlanPatch: buildGate('onPlanPatch'),
    },
    resultCache: { get: buildCallback('resultCache.get'), set: buildCallback('resultCache.set') },
    sharedMemoryStore: {
      list: buildCallback('sharedMemoryStore.list', () => []),
      set: buildCallback('sharedMemoryStore.set'),
      get() {},
      delete() {},
      clear() {},
    },
  }
  return { teams: [team], estimateCost: buildCallback('estimateCost', () => 0) }
}

module.exports = { buildOptions, CALLBACK_SITES }
