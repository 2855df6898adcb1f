import { buildCall, buildDecision, sleep, useEngine, waitForApprovals } from '../../support/harness'
import { range } from '../../support/random'

const setUp = useEngine()
const SUMMARISING = /^Summarise/

/**
 * An agent with `turns` turns of one to three calls. The strict server rejects a call that is separated from its
 * result.
 */
async function runMultiTurnAgent(turns, agent, respond = (_request): any => undefined) {
  let turn = 0
  const t = await setUp((request) => {
    const calls = range(1 + (turn % 3)).map((index) => ({
      ...buildCall('peek', `${turn}.${index}`, { bytes: 600 }),
      id: `c${turn}_${index}`,
    }))
    return respond(request) ?? (turn++ < turns ? { calls } : 'Done.')
  })
  const handle = await t.createFermata().startAgent({ ...t.buildOpsTeam().agents[0], ...agent }, 'The task.')
  const result = await handle.result()
  expect(t.model.refusals).toEqual([])
  const sent = t.model.requests.filter(({ system }) => !SUMMARISING.test(system))
  for (const { system, prompt } of sent)
    expect([system, prompt]).toEqual(['You operate the ledger.', expect.stringMatching(/^The task\./)])
  return {
    t,
    handle,
    result,
    sent,
    lastResults: sent
      .at(-1)
      ?.body.messages.filter(({ role }) => role === 'tool')
      .map(({ content }) => content),
  }
}

describe('context strategies', () => {
  test('a sliding window limits the request but not the result', async () => {
    const { result, sent, handle } = await runMultiTurnAgent(8, {
      contextStrategy: { type: 'sliding-window', maxTurns: 2 },
    })
    expect(sent.map(({ turn }) => turn)).toEqual([0, 1, 2, 2, 2, 2, 2, 2, 2])
    expect(JSON.stringify(sent.at(-1)?.body).match(/Earlier turns were removed/g)).toHaveLength(1)
    expect(result.messages).toHaveLength(18)
    expect((await handle.verify()).failures).toEqual([])
  })

  test('summarize condenses older turns with a billed call to its own model', async () => {
    const strategy = { type: 'summarize', maxTokens: 1200, summaryModel: 'small' }
    const { t, result, sent } = await runMultiTurnAgent(10, { contextStrategy: strategy }, ({ system }) =>
      SUMMARISING.test(system) ? 'So far so good.' : undefined,
    )
    const summaries = t.model.requests.filter(({ model }) => model === 'small')
    expect(summaries.length).toBeGreaterThan(1)
    expect(summaries[1].prompt).toContain('So far so good.')
    expect(JSON.stringify(sent.at(-1)?.body).match(/So far so good/g)).toHaveLength(1)
    expect(result.tokenUsage.output_tokens).toBe(5 * t.model.requests.length)
  })

  test('compact shortens old results with no model call', async () => {
    const { lastResults } = await runMultiTurnAgent(6, {
      contextStrategy: { type: 'compact', maxTokens: 500, preserveRecentTurns: 2 },
    })
    expect(lastResults.map((content) => content.length === 600)).toEqual([
      ...Array(7).fill(false),
      ...Array(5).fill(true),
    ])
  })

  test('compressToolResults shortens only results that the model has replied to', async () => {
    const { lastResults } = await runMultiTurnAgent(3, { compressToolResults: true })
    expect(lastResults.map((content) => content.length === 600)).toEqual([false, false, false, true, true, true])
  })

  test('a custom strategy applies unless it separates a call from its result', async () => {
    const runWithCustomStrategy = (compress) => runMultiTurnAgent(4, { contextStrategy: { type: 'custom', compress } })
    expect(
      (await runWithCustomStrategy((messages) => [messages[0], ...messages.slice(1).slice(-2)])).sent.map(
        ({ turn }) => turn,
      ),
    ).toEqual([0, 1, 1, 1, 1])
    const { result } = await runWithCustomStrategy((messages) => [messages[0], ...messages.slice(1).slice(-1)])
    expect(result.errorInfo).toMatchObject({ kind: 'callback', message: expect.stringContaining('no tool result') })
  })

  test('a summary is not requested again after the run migrates', async () => {
    let turn = 0
    const t = await setUp(({ system }) =>
      SUMMARISING.test(system)
        ? 'Summary.'
        : turn++ < 3
          ? {
              calls: [
                { ...buildCall(turn === 3 ? 'pay' : 'peek', 'x', { bytes: turn === 3 ? 2 : 2000 }), id: `c${turn}` },
              ],
            }
          : 'Done.',
    )
    const agent = { ...t.buildOpsTeam().agents[0], contextStrategy: { type: 'summarize', maxTokens: 900 } }
    const first = t.createFermata()
    const handle = await first.startAgent(agent, 'Go.', { requireApproval: { tools: 'consequential' } })
    const [request] = await waitForApprovals(handle)
    await first.close()
    const second = t.createFermata()
    await second.getRun(handle.id).decide(buildDecision(request))
    await second.restore(agent, { runId: handle.id })

    const [before, after] = t.model.requests.slice(-2).map(({ body }) => body.messages)
    expect(after.slice(0, before.length)).toEqual(before)
    expect(t.model.requests.filter(({ system }) => SUMMARISING.test(system))).toHaveLength(1)
  })
})

describe("a model's context window", () => {
  test('keeps calls with their results at every truncation point', async () => {
    const kept = new Set()
    for (let contextWindow = 1400; contextWindow < 6400; contextWindow += 330) {
      const { result, sent } = await runMultiTurnAgent(15, { contextWindow })
      expect(result.status).toEqual({ code: 'ok' })
      kept.add(sent.at(-1)?.turn)
    }
    expect(kept.size).toBeGreaterThan(10)
  }, 120_000)

  test('that is declared too small fails before any request', async () => {
    const t = await setUp(() => 'ok')
    const result = await t.createFermata().runAgent({ name: 'a', contextWindow: 4000 }, 'word '.repeat(10_000))
    expect([result.errorInfo?.code, t.model.requests.length]).toEqual(['CONTEXT_LENGTH_EXCEEDED', 0])
  })
})

describe('loop detection', () => {
  async function runLoopingAgent(loopDetection) {
    const calls = [buildCall('peek', 'a'), buildCall('peek', 'b')]
    const t = await setUp(({ turn }) => ({ calls: turn % 2 ? calls : calls.toReversed() }))
    return {
      t,
      result: await t.createFermata().runAgent({ ...t.buildOpsTeam().agents[0], maxTurns: 8, loopDetection }, 'Go.'),
    }
  }

  test('injects one warning before it stops the agent', async () => {
    const { t, result } = await runLoopingAgent({})
    expect(t.model.requests.map(({ lastUser }) => lastUser)).toEqual([
      'Go.',
      'Go.',
      'Go.',
      expect.stringContaining('same tool calls 3 turns in a row'),
    ])
    expect(result).toMatchObject({ success: false, loopDetected: true })
    expect(t.readEffectLog()).toHaveLength(6)
  })

  test('can stop immediately or invoke a callback', async () => {
    expect((await runLoopingAgent({ onLoopDetected: 'terminate', maxRepetitions: 2 })).t.model.requests).toHaveLength(2)
    expect((await runLoopingAgent({ onLoopDetected: () => 'continue' })).result.errorInfo?.code).toBe(
      'MAX_TURNS_EXCEEDED',
    )
  })
})

describe('timeouts', () => {
  test('callTimeoutMs retries a slow call until its attempts are exhausted', async () => {
    const t = await setUp(() => (t.model.requests.length === 2 ? 'Quick.' : { text: 'Slow', fault: 'stall' }))
    const fermata = t.createFermata()
    expect((await fermata.runAgent({ name: 'a', callTimeoutMs: 1000 }, 'Go.')).output).toBe('Quick.')
    await t.model.requests[0].closed
    expect(await fermata.runAgent({ name: 'a', callTimeoutMs: 200, maxModelAttempts: 1 }, 'Go.')).toMatchObject({
      status: { code: 'timeout' },
      errorInfo: { code: 'LLM_CALL_TIMEOUT' },
    })
  })

  test('timeoutMs excludes the time spent waiting for approval', async () => {
    const t = await setUp(({ turn }) => (turn === 0 ? { calls: [buildCall('pay', 'p')] } : { fault: 'stall' }))
    const handle = await t.createFermata().startAgent({ ...t.buildOpsTeam().agents[0], timeoutMs: 2000 }, 'Go.', {
      requireApproval: { tools: 'consequential' },
    })
    const [request] = await waitForApprovals(handle)
    await sleep(2200)
    await handle.decide(buildDecision(request))
    expect(await handle.result()).toMatchObject({
      status: { code: 'timeout' },
      errorInfo: { code: 'AGENT_TIMEOUT' },
      toolCalls: [{ output: 'p done' }],
    })
  })
})
