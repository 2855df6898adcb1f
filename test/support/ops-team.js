// The team that tests run, in their own process and in workers that they kill. Its tools append to an effect log, which
// records what was executed.
const { appendFileSync, readFileSync } = require('node:fs')
const { randomBytes } = require('node:crypto')
const { setTimeout: sleep } = require('node:timers/promises')
const { z } = require('zod')
const { defineTool } = require('../../dist')

function readEffectLog(path) {
  const lines = readFileSync(path, { encoding: 'utf8', flag: 'a+' }).split('\n')
  return lines.filter(Boolean).map((line) => JSON.parse(line))
}

function createEffectTool(path, name, kind) {
  return defineTool({
    name,
    description: 'Writes one line to the ledger.',
    inputSchema: z.object({
      id: z.string(),
      ms: z.number().optional(),
      bytes: z.number().optional(),
      firstTime: z.enum(['hang', 'die']).optional(),
      blockMs: z.number().optional(),
      fail: z.boolean().optional(),
      edited: z.boolean().optional(),
    }),
    ...kind,
    async execute({ id, ms, blockMs, bytes, firstTime, fail, edited }, { idempotencyKey, runId, toolCallId }) {
      const isFirst = firstTime && !readEffectLog(path).some((line) => line.id === id)
      const line = {
        tool: name,
        id,
        edited,
        runId,
        call: toolCallId,
        key: idempotencyKey,
        pid: process.pid,
        at: Date.now(),
      }
      appendFileSync(path, `${JSON.stringify(line)}\n`)
      if (isFirst && firstTime === 'die') process.kill(process.pid, 'SIGKILL')
      if (isFirst) await new Promise(() => {})
      if (blockMs) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, blockMs)
      if (ms) await sleep(ms)
      if (fail) throw new Error(`${id} broke`)
      return bytes ? randomBytes(bytes / 2).toString('hex') : `${id} done`
    },
  })
}

function buildOpsTeam(
  effectLogPath,
  { without = [], systemPrompt = 'You operate the ledger.', agent, others = [], ...team } = {},
) {
  const customTools = [
    createEffectTool(effectLogPath, 'write', { consequential: false }),
    createEffectTool(effectLogPath, 'pay', { consequential: true }),
    createEffectTool(effectLogPath, 'upsert', { idempotent: true, consequential: false }),
    createEffectTool(effectLogPath, 'peek', { readOnly: true }),
  ].filter((tool) => !without.includes(tool.name))
  return {
    name: 'ops',
    agents: [{ name: 'operator', systemPrompt, customTools, maxTurns: 5000, ...agent }, ...others],
    ...team,
  }
}

/**
 * The same team with an approval policy, a round gate that always suspends, and a hook that writes to the effect log.
 */
function buildStrictTeam(effectLogPath, team, approvalPolicy) {
  const onApprovalRequest = ({ id, runId }) =>
    appendFileSync(effectLogPath, `${JSON.stringify({ tool: 'notify', id, runId })}\n`)
  return buildOpsTeam(effectLogPath, {
    ...team,
    name: 'strict',
    approvalPolicy,
    onApprovalRequest,
    onApproval: () => ({ action: 'suspend' }),
  })
}

/** Each receives an id, and writes it to the effect log under the name of the tool that has the same guarantee. */
function buildCodeAgents(effectLogPath) {
  const recordEffect = (tool, id, { runId, idempotencyKey: key }, fields) =>
    appendFileSync(
      effectLogPath,
      `${JSON.stringify({ tool, id, runId, key, pid: process.pid, at: Date.now(), ...fields })}\n`,
    )
  const createHandler = (tool) => async (message, context) => {
    const [id, edited] = message.payload.split(' ')
    recordEffect(tool, id, context, { edited: Boolean(edited) })
    context.state.set(`done/${id}`, id)
    context.bus.publish({ type: 'done', payload: id })
    await sleep(100)
  }
  return [
    { name: 'scribe', subscribe: ['note'], consequential: false, handle: createHandler('write') },
    { name: 'payer', subscribe: ['bill'], consequential: true, handle: createHandler('pay') },
    {
      name: 'emitter',
      idempotent: true,
      consequential: false,
      async handle({ payload: { id, posts } }, context) {
        recordEffect('upsert', id, context)
        for (const post of posts) context.bus.publish(post)
        await sleep(100)
        return `${id} answered`
      },
    },
    {
      name: 'tally',
      readOnly: true,
      subscribe: ['note', 'bill', 'done', 'error'],
      watch: [...TEAM_MEMBERS, 'aide', 'done', 'user'],
      // A key for each message reveals a duplicate, and the count reveals a lost update.
      async handle({ id: messageId, type, payload }, context) {
        const id = `${type} ${payload.value ?? payload.messageId ?? payload}`
        recordEffect('tally', id, context, { messageId })
        context.state.set(`tally/${messageId}`, id)
        context.state.set('count', ((await context.state.get('count')) ?? 0) + 1)
      },
    },
    {
      name: 'census',
      readOnly: true,
      async handle({ payload: id }, context) {
        recordEffect('census', id, context, { memory: await context.state.snapshot() })
        return `${id} answered`
      },
    },
  ]
}

const TEAM_MEMBERS = ['north', 'south', 'west']
const JUDGES = ['first-judge', 'second-judge']

/** Operators that have every team tool, with judges, code agents, and a replanner that follows a task's metadata. */
function buildCollaboratingTeam(effectLogPath, team) {
  const [operator] = buildOpsTeam(effectLogPath, team).agents
  const buildAgent = (name) => ({ ...operator, name, systemPrompt: name })
  const { TEAM_TOOL_NAMES: tools } = require('../../dist/activities/tools/team-tools')
  const onTaskOutcome = ({ task: { id, metadata } }) =>
    metadata?.replaces && { reason: 'The scenario says so.', addTasks: [{ ...metadata, dependsOn: [id] }] }
  return {
    name: 'crew',
    agents: [...TEAM_MEMBERS.map((name) => ({ ...buildAgent(name), tools })), ...buildCodeAgents(effectLogPath)],
    consultants: JUDGES.map(buildAgent),
    subagents: [{ name: 'Aide', description: 'Helps.', systemPrompt: 'You help.', maxTurns: 100 }],
    recovery: { mode: 'repairable', onTaskOutcome },
  }
}

/** An operator whose failed tasks go to a second agent with the same tools. */
function buildFallbackTeam(effectLogPath, team) {
  const [operator] = buildOpsTeam(effectLogPath, team).agents
  return {
    name: 'fallback',
    agents: [{ ...operator, fallback: 'backup' }],
    consultants: [{ ...operator, name: 'backup', systemPrompt: 'backup' }],
  }
}

module.exports = {
  buildFallbackTeam,
  buildOpsTeam,
  buildStrictTeam,
  buildCollaboratingTeam,
  readEffectLog,
  TEAM_MEMBERS,
  JUDGES,
}
