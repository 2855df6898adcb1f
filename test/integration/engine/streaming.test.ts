import { buildCall, collect, listEvents, replyByTask, useEngine, waitUntil } from '../../support/harness'
import { range } from '../../support/random'

const setUp = useEngine()
const ONE_TASK = [{ title: 'a' }]

/** Returns the text of each turn after applying the reset events. */
function rebuildTurns(events, task = 'task-1') {
  const turns: string[] = []
  for (const event of events.filter((each) => each.task === task)) {
    if (event.type === 'text') turns[event.turn - 1] = (turns[event.turn - 1] ?? '') + event.text
    if (event.type === 'reset') turns.splice(event.turn - 1)
  }
  return turns
}

describe.each(['in this process', 'on another worker'])('a run that streams %s', (where) => {
  async function startRun(respond, tasks = ONE_TASK, options = {}) {
    const t = await setUp(respond)
    if (where === 'in this process') {
      const { fermata, team } = t.createLocalTeam()
      return { t, client: fermata, handle: await fermata.startTasks(team, tasks, { stream: true, ...options }) }
    }
    await t.startWorker()
    const client = t.createClient()
    return { t, client, handle: await client.startTasks('ops', tasks, { stream: true, ...options }) }
  }

  test('emits partial text and withdraws it if the attempt fails', async () => {
    let attempts = 0
    const { handle } = await startRun(
      () =>
        ++attempts === 1
          ? {
              text: ['I will ', 'pay now.'],
              calls: [{ name: 'pay', rawArguments: '{"id": "p' }],
              chunkDelayMs: 300,
              fault: 'drop',
            }
          : { text: ['No ', 'need.'] },
      ONE_TASK,
      { requireApproval: { tools: 'consequential' } },
    )
    const events = await collect(handle.events())
    const types = events.map(({ type }) => type)
    expect(rebuildTurns(events.slice(0, types.indexOf('reset')))).toEqual(['I will pay now.'])
    expect(rebuildTurns(events)).toEqual([(await handle.result()).taskResults.get('task-1')?.output])
    expect(types).not.toContain('approval_pending')
    expect(types).not.toContain('tool_use')
  })

  test('resumes from any cursor with no gap or duplicate', async () => {
    const buildStreamedReply = (text, calls?) => ({ reasoning: { text: 'Hm.' }, text: text, calls, chunkDelayMs: 60 })
    const script = [
      buildStreamedReply(['Look', 'ing ', '😀'], [buildCall('peek', 'p'), buildCall('write', 'w', { bytes: 300_000 })]),
      buildStreamedReply(['All ', 'done', '.']),
    ]
    const { handle, client } = await startRun(({ turn }) => script[turn], [{ title: 'a' }, { title: 'b' }])

    // A watcher that disconnects after every event.
    const events: any[] = []
    while (events.at(-1)?.type !== 'run_end') {
      for await (const event of client.getRun(handle.id).events({ after: events.at(-1)?.cursor })) {
        events.push(event)
        break
      }
    }
    const late = await collect(client.getRun(handle.id).events())
    const listLifecycleEvents = (all) =>
      all
        .filter(({ type }) => !['text', 'reasoning'].includes(type))
        .map(({ type, task, index }) => `${task} ${type} ${index}`)
        .sort()
    expect(listLifecycleEvents(events)).toEqual(listLifecycleEvents(late))
    expect(listLifecycleEvents(late).filter((line) => line.startsWith('task-1 tool'))).toHaveLength(4)
    for (const task of ['task-1', 'task-2']) expect(rebuildTurns(events, task)).toEqual(['Looking 😀', 'All done.'])
  })

  test('delivers 20,000 deltas to early and late watchers without adding history events', async () => {
    const text = range(20_000).map((n) => `${n} `)
    const { handle, client } = await startRun(() => ({ text }))
    const early = await collect(handle.events())
    const late = await collect(client.getRun(handle.id).events())
    expect([rebuildTurns(early), rebuildTurns(late)]).toEqual([[text.join('')], [text.join('')]])
    expect(listEvents(await handle.history()).length).toBeLessThan(15)
  })
})

test('text from a worker that is killed is withdrawn', async () => {
  const t = await setUp(() => (t.model.requests.length === 1 ? { text: 'First try', fault: 'stall' } : 'Second try'))
  const worker = await t.startWorker()
  const handle = await t.createClient().startTasks('ops', ONE_TASK, { stream: true })
  const events: any[] = []
  for await (const event of handle.events()) {
    events.push(event)
    if (event.type !== 'text' || event.text !== 'First try') continue
    await worker.kill()
    await t.startWorker()
  }
  expect(events.filter(({ type }) => type === 'reset')).toHaveLength(1)
  expect(rebuildTurns(events)).toEqual(['Second try'])
})

test('a non-streaming run emits only lifecycle events', async () => {
  const { fermata, team } = (await setUp(replyByTask({}))).createLocalTeam()
  const handle = await fermata.startTasks(team, ONE_TASK)
  expect((await collect(handle.events())).map(({ type }) => type)).not.toContain('text')
  await expect(collect(handle.events({ after: 'x' }))).rejects.toMatchObject({ code: 'INVALID_CURSOR' })
})

test('onProgress and onAgentStream receive every event before the call resolves, even if they throw', async () => {
  const t = await setUp(replyByTask({ a: [[buildCall('peek', 'p')]] }))
  const [progress, streamed] = [[], []] as string[][]
  const warnings = jest.spyOn(process, 'emitWarning').mockImplementation(() => {})
  const onProgress = ({ type }) => {
    progress.push(type)
    throw new Error('My bug')
  }
  const { fermata, team } = t.createLocalTeam(
    {},
    { onProgress, onAgentStream: (agent, { type }) => streamed.push(`${agent} ${type}`) },
  )
  expect((await fermata.runTasks(team, ONE_TASK)).success).toBe(true)
  expect(progress).toEqual(['plan', 'task_start', 'agent_start', 'agent_complete', 'task_complete', 'run_end'])
  expect(streamed).toEqual(['operator tool_use', 'operator tool_result', 'operator text', 'operator agent_complete'])
  await waitUntil(() => warnings.mock.calls.length === progress.length)
  warnings.mockRestore()
})
