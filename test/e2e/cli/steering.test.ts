import { unpauseRun } from '../../../dist/cli/commands/resume'
import { FermataClient } from '../../../dist/client'
import { buildWriteCall, useServer } from '../../support/cli'
import { getTaskTitle, waitUntil } from '../../support/harness'
import { NAMESPACE, SHARED_TEMPORAL } from '../../support/shared-server'

const setUp = useServer()
const ESCAPE = '\x1b]0;title\x07'
const TEAM = { name: 'desk', sharedMemory: true, agents: [{ name: 'clerk', toolPreset: 'readwrite', cwd: 'out' }] }
const TASKS = [
  { id: 'read', title: 'Read' },
  { id: 'save', title: 'Save', dependsOn: ['read'] },
]
const buildTaskArgs = (runId: string) => ['task', '--file', 'team.json', '--run-id', runId]

test('fork requires confirmation of the side effects that it would repeat', async () => {
  const { fermata, terminal, write, model } = await setUp((request) =>
    getTaskTitle(request) === 'Save' && request.turn === 0 ? { calls: [buildWriteCall('note.txt', ESCAPE)] } : 'done',
  )
  write('team.json', { team: TEAM, tasks: TASKS })
  write('edits.json', { tasks: { Read: { output: 'The given text' } } })
  expect((await fermata(...buildTaskArgs('first'))).code).toBe(0)
  const requestCount = model.requests.length
  const fork = ['fork', 'first', '--edits', 'edits.json', '--model', 'larger']

  const [preview, unconfirmed, invalidFork] = await Promise.all([
    fermata(...fork, '--preview'),
    fermata(...fork),
    fermata('fork', 'first', '--description', 'Which?'),
  ])
  expect(preview.json).toMatchObject({ rerun: ['save'], reused: ['read'], effects: [{ toolName: 'file_write' }] })
  expect([unconfirmed.code, unconfirmed.stderr]).toEqual([2, expect.stringContaining('--redo-effects')])
  expect([invalidFork.code, invalidFork.stderr]).toEqual([2, expect.stringContaining('--task')])

  const interactiveFork = terminal(...fork, '--team', 'team.json', '--run-id', 'second')
  await interactiveFork.waitForOutput('save: file_write')
  await interactiveFork.waitForOutput('Fork anyway?')
  expect(model.requests).toHaveLength(requestCount)
  interactiveFork.type('y\n')
  const { code, stdout } = await interactiveFork.done
  expect([code, stdout.includes(ESCAPE)]).toEqual([0, false])
  const redone = { model: 'larger', prompt: expect.stringContaining('The given text') }
  expect(model.requests.slice(requestCount)).toMatchObject([redone, redone])
})

test('the steering commands work on a scheduled run', async () => {
  let isHeld = true
  const { fermata, terminal, start, write, model, env } = await setUp(() => waitUntil(() => !isHeld).then(() => 'done'))
  write('team.json', { team: TEAM, tasks: TASKS })
  const queue = ['--task-queue', 'desks']
  start('worker', '--team', 'team.json', ...queue)
  const timing = ['--cron', '0 9 29 2 *', '--time-zone', 'Europe/Paris', '--max-token-budget', '900000']
  const created = await fermata('schedule', 'create', 'leap', '--file', 'team.json', ...timing, ...queue)
  expect(created.json).toMatchObject({ id: 'leap', team: 'desk', taskQueue: 'desks', timeZone: 'Europe/Paris' })
  const { runId } = (await fermata('schedule', 'trigger', 'leap')).json
  await waitUntil(() => model.requests.length)

  const [paused, sent, unknownRecipient] = await Promise.all([
    fermata('pause', runId),
    fermata('send', runId, 'save', `Be brief${ESCAPE}`),
    fermata('send', runId, 'clerc', 'Hello'),
  ])
  expect([paused.code, sent.json.outcome, unknownRecipient.json.error.code]).toEqual([0, 'sent', 'INVALID_RECIPIENT'])
  isHeld = false
  const client = new FermataClient({ temporal: SHARED_TEMPORAL })
  try {
    const run = client.getRun(runId)
    expect((await run.settled()).status.code).toBe('suspended')
    const [shown, initialState, listed] = await Promise.all([
      terminal('state', runId).done,
      fermata('state', runId, '--at', '0'),
      terminal('schedule', 'list').done,
    ])
    expect(shown.stdout).toContain('│ Be brief\\u001b]0;title\\u0007')
    expect(initialState.json).toMatchObject({ version: 0, messages: [] })
    expect(listed.stdout).toMatch(/leap: 0 9 29 2 \* \(Europe\/Paris\).*-02-29 09:00:00/s)
    expect(model.requests).toHaveLength(1)

    expect((await unpauseRun(runId, { address: env.TEMPORAL_ADDRESS, namespace: NAMESPACE })).json).toMatchObject({
      runId,
    })
    expect((await run.result()).success).toBe(true)
    expect(JSON.stringify(model.requests.at(-1)?.body)).toContain('Be brief')

    const [forked, deleted] = await Promise.all([
      fermata('fork', runId, '--task', 'Save', '--description', 'Save it twice', ...queue),
      fermata('schedule', 'delete', 'leap'),
    ])
    expect(deleted.json).toEqual({ id: 'leap', outcome: 'deleted' })
    expect(forked.json).toMatchObject({ rerun: ['save'], taskQueue: 'desks' })
    expect((await client.getRun(forked.json.runId).result()).success).toBe(true)
    expect(model.requests.at(-1)?.prompt).toContain('Save it twice')
  } finally {
    await client.close()
  }
})
