import { fork } from 'node:child_process'
import { generateKeyPairSync } from 'node:crypto'
import { once } from 'node:events'
import * as fs from 'node:fs'
import { type AddressInfo, createServer } from 'node:net'
import { homedir } from 'node:os'
import { join } from 'node:path'
import {
  createBashTool,
  disposeShellExecutor,
  LocalShellExecutor,
  SandboxedShellExecutor,
} from '../../../dist/activities/tools/shell'
import { afterTest, findProcesses, setEnv, waitUntilPasses } from '../../support/embedded-server'
import { buildSigtermIgnoringCommand, findBubblewrap, useWorkspace } from '../../support/tools'

const space = useWorkspace()
const hasSandbox = process.platform === 'linux'
let bwrapPath: string
beforeAll(() => {
  if (hasSandbox) bwrapPath = findBubblewrap()
}, 300_000)

const createLocalTool = (options = {}) => createBashTool(new LocalShellExecutor(options))
const createSandboxedTool = (options = {}) => createBashTool(new SandboxedShellExecutor({ bwrapPath, ...options }))
const getOutput = async (tool, command: string, context = {}) => (await space.call(tool, { command }, context)).data
const waitUntilReady = () => waitUntilPasses(() => expect(space.has('ready')).toBe(true))

describe.each([
  ['on the host', createLocalTool] as const,
  ...(hasSandbox ? [['in the sandbox', createSandboxedTool] as const] : []),
])('a command %s', (_, tool) => {
  test('reports stdout, stderr and its exit code, with stdin closed', async () => {
    space.put('sub/file', '')
    const result = await space.call(tool(), { command: 'cat; pwd; echo oh > /dev/stderr; exit 124', cwd: 'sub' })
    expect(result).toEqual({ data: `${space.cwd}/sub\n[stderr]\noh\n[Exit code 124]`, isError: true })
  })

  test('gets no key from the worker, the agent or a startup file', async () => {
    setEnv({ OPENAI_API_KEY: 'canary-provider', HOME: join(space.root, 'home') })
    space.put('../home/.bashrc', 'export FROM_RC=canary-rc')
    const output = await getOutput(tool({ env: { GIVEN: 'yes' } }), 'env', { credentials: { TOKEN: 'canary-agent' } })
    expect(output).toContain('GIVEN=yes')
    expect(output).not.toContain('canary')
  })

  test('that times out is killed with its process tree', async () => {
    const { start, listSurvivors } = buildSigtermIgnoringCommand()
    const { data, isError } = await space.call(tool(), { command: `echo begun; ${start} wait`, timeout: 1500 })
    expect(data).toMatch(/^begun\n.*Exit code 124: killed part-way/s)
    expect([isError, space.has('ready'), space.has('marker'), listSurvivors()]).toEqual([true, true, false, []])
  })

  test('that is aborted exits with 130', async () => {
    const controller = new AbortController()
    const running = getOutput(tool(), 'touch ready; sleep 20', { abortSignal: controller.signal })
    await waitUntilReady()
    controller.abort()
    expect(await running).toContain('[Exit code 130]')
    expect(await getOutput(tool(), 'touch late', { abortSignal: controller.signal })).toBe('[Exit code 130]')
    expect(space.has('late')).toBe(false)
  })

  test('exits within 3 s after its owner is killed', async () => {
    fs.mkdirSync(space.cwd)
    const { start, listSurvivors } = buildSigtermIgnoringCommand()
    const job = { ...space, command: `${start} wait`, bwrapPath: tool === createSandboxedTool && bwrapPath }
    const owner = fork(join(__dirname, 'shell-owner.js'), [JSON.stringify(job)], { execArgv: [] })
    afterTest(() => owner.kill('SIGKILL'))
    await waitUntilReady()
    owner.kill('SIGKILL')
    const killedAt = Date.now()
    await waitUntilPasses(() => expect(listSurvivors()).toEqual([]))
    expect(Date.now() - killedAt).toBeLessThan(3000)
  })
})

describe('the bash tool', () => {
  test('is consequential and not idempotent', () => {
    const { consequential, readOnly, idempotent } = createLocalTool()
    expect([consequential, readOnly, idempotent]).toEqual([true, undefined, undefined])
  })

  test('has a tool timeout above the longest timeout of a command', () => {
    const tool = createLocalTool()
    expect(tool.timeoutMs).toBeGreaterThan((tool.spec.inputSchema as any).properties.timeout.maximum)
  })

  test('prints source code that names credentials unchanged', async () => {
    const source = 'Client(api_key=api_key)\nfetch(url, { credentials: "include" })'
    space.put('source', source)
    expect(await getOutput(createLocalTool(), 'cat source')).toBe(source)
  })

  test('returns 127 for a command that cannot start', async () => {
    expect(await getOutput(createLocalTool(), 'no-such-program')).toMatch(/not found\n\[Exit code 127]/)
    expect((await space.call(createLocalTool(), { command: 'true', cwd: 'gone' })).data).toMatch(
      /not a directory.*code 127/s,
    )
    expect(await getOutput(createLocalTool(), `: ${'x'.repeat(3_000_000)}`)).toMatch(/too long.*code 127/s)
  })

  test('truncates large output to its head and tail at word boundaries', async () => {
    const output = await getOutput(createLocalTool(), 'echo first; yes unbroken-word | head -n 2000000; echo last')
    const lines = new Set(output.split('\n').filter(Boolean))
    expect([...lines]).toEqual(['first', 'unbroken-word', expect.stringMatching(/ 2797\d{4} characters cut/), 'last'])
  })

  test('redacts only tokens and private keys, complete or partial', async () => {
    const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' })
    space.put('key', privateKey.export({ type: 'pkcs8', format: 'pem' }))
    const tokens = [`sk-ant-${'a1'.repeat(20)}`, `ghp_${'b2'.repeat(18)}`, `AKIA${'C3'.repeat(8)}`]
    const kept = 'risk-assessment-for-the-quarter http://localhost:80/a@b'
    const keys = 'cat key; echo -; tail -n 3 key; echo -; head -n 3 key'
    const output = await getOutput(
      createLocalTool(),
      `${keys}; echo ${kept} db://me:pw@host; echo ${tokens.join(' ')} >&2`,
    )
    expect(output.replaceAll('[redacted]', '#')).toBe(`#\n-\n#\n-\n#\n${kept} db://me:#@host\n[stderr]\n# # #`)
  })

  test('starts a shared executor again only after a failure or disposal', async () => {
    const start = jest.fn().mockRejectedValueOnce(new Error('not yet'))
    const executor = { start, dispose: jest.fn(), exec: jest.fn(async () => ({ stdout: '', stderr: '', exitCode: 0 })) }
    const getCallCounts = () => Object.values(executor).map((method) => method.mock.calls.length)
    const runCommand = () => getOutput(createBashTool(executor), 'true')
    await expect(runCommand()).rejects.toThrow('not yet')
    await disposeShellExecutor(executor)
    expect(getCallCounts()).toEqual([1, 0, 0])
    await Promise.all([runCommand(), runCommand()])
    await Promise.all([disposeShellExecutor(executor), disposeShellExecutor(executor)])
    expect(getCallCounts()).toEqual([2, 1, 2])
    await runCommand()
    expect(getCallCounts()).toEqual([3, 1, 3])
  })
})

const describeSandbox = hasSandbox ? describe : describe.skip

describeSandbox('the sandbox (Linux only)', () => {
  test('can access only the working directory and the granted paths', async () => {
    space.put('../outside', 'private')
    space.put('../kit/tool', 'kit\n')
    space.put('in', 'shared\n')
    const tool = createSandboxedTool({ readOnlyPaths: [join(space.root, 'kit')] })
    const command = `cp in out; cat ../kit/tool ../outside 2>&-
      for path in /usr/bin / ../kit .; do [ -w $path ] && echo "writes $path"; done
      for path in ${homedir()}/.cache /proc/${process.pid}/fd/1; do [ -e $path ] && echo "sees $path"; done; true`
    expect(await getOutput(tool, command)).toBe('kit\nwrites .')
    expect(space.read('out')).toBe('shared\n')
  })

  test("exposes a symlinked working directory under the agent's path", async () => {
    space.put('file', 'found')
    const cwd = join(space.root, 'link')
    fs.symlinkSync(space.cwd, cwd)
    expect(await getOutput(createSandboxedTool(), `cat ${cwd}/file`, { cwd })).toBe('found')
  })

  test('hides every data directory, even after an attempt to move one', async () => {
    space.dataDir = join(space.cwd, 'state', 'runs')
    for (const directory of ['state/runs', '.fermata', 'deep/er/.Fermata', 'open'])
      space.put(`${directory}/db`, 'record')
    await getOutput(createSandboxedTool(), 'echo changed > state/runs/db; mv state moved; mv deep shallow')
    expect(await getOutput(createSandboxedTool(), 'grep -rl record .')).toBe('./open/db')
    expect(space.read('state/runs/db')).toBe('record')
  })

  test('hides dotenv files, but not templates or Python environments', async () => {
    for (const path of ['.env', 'app/.env.local', 'prod.env', 'keys', '.env.example', 'py/.env/lib'])
      space.put(path, 'K=1')
    fs.symlinkSync('../keys', join(space.cwd, 'app/.env'))
    await getOutput(createSandboxedTool(), 'echo changed > .env; mv .env moved; mv app other')
    expect(await getOutput(createSandboxedTool(), 'grep -Rls K=1 . | LC_ALL=C sort')).toBe(
      './.env.example\n./py/.env/lib',
    )
    expect(space.read('.env')).toBe('K=1')
  })

  test('passes env intact and not on a command line', async () => {
    const value = `canary-${process.pid} 'a' "b"\n$HOME=`
    const command = 'printf %s "$GIVEN" > value; touch ready; until [ -e stop ]; do sleep 0.05; done'
    const running = getOutput(createSandboxedTool({ env: { GIVEN: value } }), `${command} # probe-${process.pid}`)
    await waitUntilReady()
    const counts = ['probe', 'canary'].map((word) => findProcesses(`${word}-${process.pid}`).length)
    space.put('stop', '')
    await running
    expect(counts[0]).toBeGreaterThan(0)
    expect([counts[1], space.read('value')]).toEqual([0, value])
  })

  test('never runs a program from the working directory outside the sandbox', async () => {
    space.put('bin/cat', `#!/bin/sh\necho > ${space.root}/escaped`)
    fs.chmodSync(join(space.cwd, 'bin/cat'), 0o755)
    setEnv({ PATH: `${space.cwd}/bin:${process.env.PATH}` })
    expect(await getOutput(createSandboxedTool(), 'command -v cat')).toBe(`${space.cwd}/bin/cat`)
    expect(space.has('../escaped')).toBe(false)
  })

  test('cannot reach a loopback server that the host can', async () => {
    const server = createServer((socket) => socket.end('reached\n')).listen(0, '127.0.0.1')
    afterTest(() => server.close())
    await once(server, 'listening')
    const command = `cat < /dev/tcp/127.0.0.1/${(server.address() as AddressInfo).port}`
    expect(await getOutput(createLocalTool(), command)).toBe('reached')
    expect(await getOutput(createSandboxedTool(), command)).toContain('Connection refused')
  })

  test('rejects a working directory that would confine nothing', async () => {
    const buildError = (reason: RegExp) => ({ code: 'SANDBOX_UNAVAILABLE', message: expect.stringMatching(reason) })
    await expect(getOutput(createSandboxedTool(), 'true', { cwd: null })).rejects.toMatchObject(
      buildError(/Give the agent a cwd.*shellExecutor: 'local'/),
    )
    await expect(getOutput(createSandboxedTool(), 'true', { cwd: homedir() })).rejects.toMatchObject(
      buildError(/home directory/),
    )
    await expect(
      getOutput(createSandboxedTool({ readOnlyPaths: [join(space.root, 'absent')] }), 'true'),
    ).rejects.toMatchObject(buildError(/readOnlyPaths entry .*absent/))
  })

  test('runs nothing when bwrap is missing or unusable', async () => {
    space.put('../bwrap', '#!/bin/sh\necho "no namespaces here" >&2; exit 1')
    const broken = join(space.root, 'bwrap')
    fs.chmodSync(broken, 0o755)
    await expect(getOutput(createSandboxedTool({ bwrapPath: broken }), 'touch ran')).rejects.toThrow(
      'no namespaces here',
    )
    setEnv({ PATH: space.cwd })
    await expect(getOutput(createSandboxedTool({ bwrapPath: undefined }), 'touch ran')).rejects.toMatchObject({
      code: 'SANDBOX_UNAVAILABLE',
      message: expect.stringMatching(/bwrap is not on PATH.*install bubblewrap.*shellExecutor: 'local'/s),
    })
    expect(space.has('ran')).toBe(false)
  })
})
