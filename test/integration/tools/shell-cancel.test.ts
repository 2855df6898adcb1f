import { createBashTool, LocalShellExecutor } from '../../../dist/activities/tools/shell'
import { replyByTask, sleep, useEngine, waitUntil } from '../../support/harness'
import { buildSigtermIgnoringCommand, useWorkspace } from '../../support/tools'

const setUp = useEngine()
const space = useWorkspace()

test('a cancellation stops a command that ignores SIGTERM and a streaming sibling within 3 s', async () => {
  const { start, listSurvivors } = buildSigtermIgnoringCommand()
  const t = await setUp(
    replyByTask({
      shell: [[{ name: 'bash', input: { command: `${start} wait` } }]],
      talk: [{ text: Array(400).fill('word '), chunkDelayMs: 50 }],
    }),
  )
  const customTools = [createBashTool(new LocalShellExecutor())]
  const { fermata, team } = t.createLocalTeam({ agent: { customTools, cwd: space.cwd } })
  const later = ['shell', 'talk'].map((title) => ({ title, dependsOn: ['done'] }))
  const handle = await fermata.startTasks(team, [{ title: 'done' }, ...later])
  await waitUntil(() => space.has('ready') && t.model.requests.length === 3)
  await sleep(1000)
  expect(listSurvivors()).not.toEqual([])

  const cancelledAt = Date.now()
  await handle.cancel()
  await Promise.all([waitUntil(() => listSurvivors().length === 0), ...t.model.requests.map(({ closed }) => closed)])
  expect(Date.now() - cancelledAt).toBeLessThan(3000)

  const result = await handle.result()
  expect(result.status.code).toBe('cancelled')
  expect(result.taskResults.get('task-1')?.output).toBe('done answered')
  expect([space.has('marker'), t.model.requests.length]).toEqual([false, 3])
})
