import { delimiter, dirname } from 'node:path'
import { SandboxedShellExecutor } from '../../../dist'
import { checkSandbox } from '../../../dist/cli/doctor-checks'
import { setEnv } from '../../support/embedded-server'
import { useEngine } from '../../support/harness'
import { findBubblewrap, useWorkspace } from '../../support/tools'

const setUp = useEngine()
const space = useWorkspace()
const testOnLinux = process.platform === 'linux' ? test : test.skip
const addBubblewrapToPath = () => setEnv({ PATH: `${process.env.PATH}${delimiter}${dirname(findBubblewrap())}` })
beforeAll(() => void (process.platform === 'linux' && findBubblewrap()), 300_000)

testOnLinux("by default a command cannot access the worker's keys, data or Temporal server", async () => {
  addBubblewrapToPath()
  setEnv({ SHOP_TOKEN: 'canary-environment' })
  space.put('.env', 'SHOP=canary-dotenv')
  space.put('.fermata/record', 'canary-data')
  space.put('note', 'visible')
  let command = ''
  const t = await setUp(({ turn }) => (turn === 0 ? { calls: [{ name: 'bash', input: { command } }] } : 'Done.'))
  const port = t.options.temporal.address.split(':').at(-1)
  command = `env; cat note .env .fermata/record /proc/[0-9]*/environ | tr '\\0' ' '; : < /dev/tcp/127.0.0.1/${port}`

  const { toolCalls } = await t.createFermata().runAgent({ name: 'a', toolPreset: 'full', cwd: space.cwd }, 'Go.')
  expect(toolCalls[0].output).toMatch(/visible.*Connection refused/s)
  expect(toolCalls[0].output).not.toMatch(/canary|redacted/)
})

testOnLinux('without a usable sandbox the run fails with an error that lists the remedies', async () => {
  const call = { name: 'bash', input: { command: 'touch ran' } }
  const t = await setUp(({ turn }) => (turn === 0 ? { calls: [call] } : 'Done.'))
  const shellExecutor = new SandboxedShellExecutor({ bwrapPath: `${space.root}/absent` })
  const result = await t
    .createFermata()
    .runAgent({ name: 'a', toolPreset: 'full', cwd: space.cwd, shellExecutor }, 'Go.')
  expect([result.success, space.has('ran')]).toEqual([false, false])
  expect(result.errorInfo).toMatchObject({
    code: 'SANDBOX_UNAVAILABLE',
    message: expect.stringMatching(/install bubblewrap.*shellExecutor: 'local'/),
  })
})

test.each(['Explore', 'Plan'])('the %s sub-agent has only read-only tools', async (subagent_type) => {
  const spawn = { name: 'Agent', input: { prompt: 'Look.', description: 'Look', subagent_type } }
  const t = await setUp(({ turn, tools }) => (turn === 0 && tools.includes('Agent') ? { calls: [spawn] } : 'Done.'))
  const { fermata, team } = t.createLocalTeam({ agents: [{ name: 'lead', toolPreset: 'full', tools: ['Agent'] }] })
  await fermata.runTasks(team, [{ title: 'lead' }])
  const [parent, child] = t.model.requests
  expect(parent.tools).toContain('bash')
  expect([...child.tools].sort()).toEqual(['file_read', 'glob', 'grep'])
})

testOnLinux('doctor reports whether the sandbox starts', async () => {
  addBubblewrapToPath()
  expect((await checkSandbox()).state).toBe('ok')
  setEnv({ PATH: space.root })
  expect(await checkSandbox()).toEqual({
    state: 'warning',
    message: expect.stringMatching(/install bubblewrap.*shellExecutor: 'local'/),
  })
})
