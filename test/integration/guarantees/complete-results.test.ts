import { scriptedModel } from '../../../dist/worker/testing'
import { buildCall, collect, getTaskTitle, replyByTask, useEngine } from '../../support/harness'
import { createTool, expectVerified, ONE_TASK } from './support'

const setUp = useEngine()

describe('the built-in router, given a simple goal', () => {
  const [send, search] = [createTool('send'), createTool('search', { readOnly: true })]
  const reader = { name: 'reader', toolPreset: 'readonly' }

  test.each([
    ['plans when the best fit lacks a tool', [reader, { name: 'poet', customTools: [send] }], 'team'],
    ['plans when file tools reach different directories', [reader, { ...reader, name: 'poet', cwd: 'other' }], 'team'],
    [
      'plans when tools only share a name',
      [
        { name: 'a', customTools: [createTool('search')] },
        { name: 'poet', customTools: [search] },
      ],
      'team',
    ],
    [
      'picks the best fit if it holds every tool',
      [
        { name: 'a', customTools: [search] },
        { name: 'poet', customTools: [search, send] },
      ],
      'single',
    ],
    ['picks the best fit of a team without tools', [{ name: 'a' }, { name: 'poet' }], 'single'],
  ])('%s', async (_name, agents, mode) => {
    const t = await setUp(({ prompt }) => (prompt.startsWith('Plan') ? '[{"title": "a"}]' : 'ok'))
    const { fermata, team } = t.createLocalTeam({ agents })
    expect((await fermata.runTeam(team, 'Be a poet.')).routingDecision?.mode).toBe(mode)
  })
})

describe.each([
  ['is empty', ''],
  ['is only white space', ' \n'],
  ['holds only reasoning', { reasoning: { text: 'Hmm.' } }],
])('a final reply that %s', (_name, empty) => {
  const runWithThirdReply = async (third) => {
    const first = { text: 'Let me look that up.', calls: [buildCall('peek', 'a')] }
    const t = await setUp(() => [first, empty, third][t.model.requests.length - 1])
    const run = await t.createFermata().startAgent(t.buildOpsTeam().agents[0], 'What is it?')
    const result = await run.result()
    await expectVerified(run)
    return result
  }

  test('is requested again', async () => {
    expect(await runWithThirdReply('It is 42.')).toMatchObject({ success: true, output: 'It is 42.' })
  })

  test('fails the run the second time', async () => {
    expect(await runWithThirdReply(empty)).toMatchObject({ success: false, errorInfo: { code: 'EMPTY_REPLY' } })
  })
})

describe('a replanner', () => {
  async function runWithPatch(onTaskOutcome, tasks = ONE_TASK) {
    const t = await setUp((request) =>
      getTaskTitle(request)?.startsWith('Pay') ? { status: 400 } : replyByTask({})(request),
    )
    const { fermata, team } = t.createLocalTeam({ recovery: { mode: 'repairable', onTaskOutcome } })
    const run = await fermata.startTasks(team, tasks)
    const result = await run.result()
    await expectVerified(run)
    return result
  }
  const addAfterFirst =
    (addTasks) =>
    ({ task }) =>
      task.id === 'task-1' ? { reason: 'More.', addTasks } : undefined

  test.each([
    [
      'adds more than maxAddedTasks',
      addAfterFirst(Array.from({ length: 200 }, (_, n) => ({ title: `t${n}` }))),
      'maxAddedTasks',
    ],
    ['names an unknown agent', addAfterFirst([{ title: 'b', assignee: 'nobody' }]), '"nobody"'],
    ['throws', () => Promise.reject(new Error('database down')), 'database down'],
  ])('that %s fails the run with the cause in the error', async (_name, onTaskOutcome, cause) => {
    expect((await runWithPatch(onTaskOutcome)).status).toEqual({
      code: 'error',
      message: expect.stringContaining(cause),
    })
  })

  test('does not recover a failure by adding an unrelated task', async () => {
    const { success, tasks } = await runWithPatch(addAfterFirst([{ title: 'Notify ops' }]), [{ title: 'Pay supplier' }])
    expect([success, tasks[0]?.recoveredByRevision, tasks[1]?.status]).toEqual([false, undefined, 'completed'])
  })

  test('recovers a failure with a task that replaces it', async () => {
    const replace = addAfterFirst([{ title: 'Use the other bank', replaces: 'task-1' }])
    const { success, tasks } = await runWithPatch(replace, [{ title: 'Pay supplier' }])
    expect([success, tasks[0]?.recoveredByRevision]).toEqual([true, 1])
  })
})

test('estimateCost receives the task id of a fallback or judge call', async () => {
  const t = await setUp((request) => {
    if (request.system === 'broken') return { status: 400 }
    return request.prompt.includes('<answer') ? '{"accept": true}' : 'ok'
  })
  const taskIds = {}
  const estimateCost = (_usage, { agentName, taskId }) =>
    Number(Boolean(Object.assign(taskIds, { [agentName]: taskId })))
  const agents = [{ name: 'broken', systemPrompt: 'broken', fallback: 'backup' }, { name: 'writer' }]
  const { fermata, team } = t.createLocalTeam(
    { agents, consultants: [{ name: 'backup' }, { name: 'judge' }] },
    { estimateCost },
  )
  await fermata.runTasks(team, [
    { id: 'first', assignee: 'broken' },
    { id: 'second', assignee: 'writer', verify: { judges: ['judge'] } },
  ])
  expect(taskIds).toEqual({ backup: 'first', writer: 'second', judge: 'second' })
})

test('a bug in a custom adapter fails the task without retries', async () => {
  const t = await setUp(() => 'unused')
  const adapter = { ...scriptedModel([]), chat: async (request) => request.absent.field }
  const run = await t.createFermata().startAgent({ name: 'a', adapter }, 'Go.')
  expect((await run.result()).errorInfo).toMatchObject({ code: 'PROVIDER_ERROR', retryable: false })
  expect((await collect(run.events())).filter(({ type }) => type === 'task_retry')).toEqual([])
})
