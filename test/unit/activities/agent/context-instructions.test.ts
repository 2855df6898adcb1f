import fc from 'fast-check'
import { applyContextStrategy } from '../../../../activities/agent/context/apply-strategy'
import { measureMessages } from '../../../../activities/agent/context/sizes'
import { checkMessages } from '../../../../common/conversation/check-messages'
import { Transcript } from '../../../../common/conversation/transcript'

// This file imports the source, which jest compiles to CommonJS: `jest.mock` does not apply to the ES modules in dist/.
jest.mock('../../../../activities/agent/call-model', () => ({
  ...jest.requireActual('../../../../activities/agent/call-model'),
  callModel: async () => ({
    type: 'reply',
    model: 'test',
    stop: 'end',
    content: [{ type: 'text', text: 'Summary.' }],
    usage: {},
  }),
}))

const buildMessage = (role, text) => ({ role, content: [{ type: 'text', text }] })
const clipText = (block) => (block.type === 'text' ? { ...block, text: block.text.slice(0, 9) } : block)
const STRATEGIES = [
  undefined,
  { type: 'sliding-window', maxTurns: 1 },
  { type: 'sliding-window', maxTurns: 3 },
  { type: 'compact', maxTokens: 10, preserveRecentTurns: 1, minTextBlockChars: 20, textBlockExcerptChars: 9 },
  { type: 'summarize', maxTokens: 600 },
  { type: 'custom', compress: () => [buildMessage('user', 'Continue.')] },
  { type: 'custom', compress: (all) => all.map(({ role, content }) => ({ role, content: content.map(clipText) })) },
]
const ROUTES = ['none', 'mailDuringCall', 'mailAfterResult', 'mailAfterAnswer', 'revision', 'edit', 'rejection']

function createScenario(context, isChat) {
  const conversation = new Transcript()
  const instructions: string[] = []
  // Each step is copied, as it is when read from history.
  const add = (step) => conversation.apply(JSON.parse(JSON.stringify(step)), () => ({ output: '' }))
  const createInstruction = () => {
    instructions.push(`<${instructions.length} ${'instruction '.repeat(30)}>`)
    return instructions.at(-1)
  }
  const addMail = () => add({ type: 'mail', messages: [{ from: 'user', type: 'note', payload: createInstruction() }] })
  const earlier = isChat ? [buildMessage('user', 'Hello.'), buildMessage('assistant', 'Hi.')] : []
  add({ type: 'messages', messages: [...earlier, buildMessage('user', createInstruction())] })

  function addTurn(route) {
    const isAnswer = route === 'revision' || route === 'mailAfterAnswer'
    const use = { type: 'tool_use', id: `c${conversation.turns}`, name: 'pay', input: {} }
    add({ type: 'reply', stop: 'end', content: [isAnswer ? { type: 'text', text: 'Draft.' } : use], usage: {} })
    if (isAnswer) return route === 'revision' ? add({ type: 'prompt', parts: [createInstruction()] }) : addMail()
    const reason = route === 'rejection' ? createInstruction() : undefined
    const edit = route === 'edit' ? { input: { memo: createInstruction() } } : undefined
    if (reason || edit) {
      add({ type: 'hold', call: 0, request: { id: use.id } })
      add({ type: 'decision', decision: { requestId: use.id, decision: edit ? 'approve' : 'reject', reason, edit } })
    }
    if (route === 'mailDuringCall') addMail()
    add({ type: 'result', call: 0, output: reason ?? 'output '.repeat(150), isError: !!reason })
    if (route === 'mailAfterResult') addMail()
  }

  const agent = { context, sampling: {}, routes: [] }
  const activityContext: any = {
    transcript: conversation,
    agent,
    team: { secrets: [] },
    steps: { add },
    recorded: { agent: { tools: [] } },
  }
  return { conversation, instructions, addTurn, shape: () => applyContextStrategy(activityContext) }
}

test('every context has each instruction once and in order, unless the window is too small', async () => {
  const contexts = fc.record({
    contextStrategy: fc.constantFrom(...STRATEGIES),
    compressResultsOver: fc.constantFrom(undefined, 50),
    contextWindow: fc.option(fc.integer({ min: 400, max: 3000 }), { nil: undefined, freq: 2 }),
  })
  const turns = fc.array(fc.constantFrom(...ROUTES), { minLength: 4, maxLength: 12 })
  const property = fc.asyncProperty(contexts, fc.boolean(), turns, async (context, isChat, routes) => {
    const { conversation, instructions, addTurn, shape } = createScenario(context, isChat)
    for (const route of routes) {
      addTurn(route)
      const error = await shape().catch((thrown) => thrown)
      if (error) {
        expect(error.info.code).toBe('CONTEXT_LENGTH_EXCEEDED')
        return expect(context.contextWindow).toBeLessThan(600 + 160 * instructions.length)
      }
      const { contextMessages: view } = conversation
      expect(JSON.stringify(checkMessages(view)).match(/<\d+ (instruction ){30}>/g)).toEqual(instructions)
      expect(measureMessages(view).estimate).toBeLessThanOrEqual(context.contextWindow ?? Infinity)
    }
  })
  await fc.assert(property, { seed: 1, numRuns: 400 })
})

test('a prompt that equals an earlier one is kept', async () => {
  const { conversation, addTurn, shape } = createScenario({ contextStrategy: STRATEGIES[1] }, false)
  const messages = [buildMessage('user', 'Next.'), buildMessage('assistant', 'Done.'), buildMessage('user', 'Next.')]
  conversation.apply({ type: 'messages', messages }, () => ({ output: '' }))
  for (let turn = 0; turn < 3; turn++) {
    addTurn('none')
    await shape()
    expect(JSON.stringify(conversation.contextMessages)).toMatch(/^[^N]*Next[^N]*removed[^N]*Next[^N]*$/)
  }
})

test.each([1, 5, 6])('restored instructions do not accumulate under strategy %d', async (index) => {
  const { conversation, addTurn, shape } = createScenario({ contextStrategy: STRATEGIES[index] }, true)
  const textCounts: number[] = []
  for (const route of ['edit', 'mailAfterResult', ...Array(8).fill('none')]) {
    addTurn(route)
    await shape()
    textCounts.push(
      conversation.contextMessages.flatMap(({ content }) => content).filter(({ type }) => type === 'text').length,
    )
  }
  expect(textCounts.at(-1)).toBe(textCounts.at(-5))
})
