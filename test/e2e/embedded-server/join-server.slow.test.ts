import { type ChildProcess, fork, spawn } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, existsSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import { Client, Connection } from '@temporalio/client'
import { type EmbeddedServerOptions, joinEmbeddedServer } from '../../../dist/worker/embedded-server/join-server'
import { choosePorts, listenOnLoopback } from '../../../dist/worker/embedded-server/ports'
import { RETENTION_DAYS } from '../../../dist/worker/embedded-server/server-flags'
import { findTemporalBinary } from '../../../dist/worker/embedded-server/temporal-binary'
import {
  afterTest,
  createTempDirectory,
  findProcesses,
  setEnv,
  waitUntilPasses,
  writeScript,
} from '../../support/embedded-server'

let binary: string
let scratch: string
let dataDir: string

beforeAll(async () => {
  binary = await findTemporalBinary()
}, 600_000)

beforeEach(() => {
  scratch = createTempDirectory()
  dataDir = join(scratch, 'data')
})

async function joinInProcess(options: Partial<EmbeddedServerOptions> = {}) {
  const joining = joinEmbeddedServer({ dataDir, ...options })
  afterTest(async () => (await joining.catch(() => undefined))?.leave())
  return joining
}

/** Uses a separate process group, like a command in a terminal. */
async function joinInChildProcess(): Promise<{ user: ChildProcess; address: string; modules: string[] }> {
  const user = fork(join(__dirname, 'client-process.js'), [dataDir], { detached: true, env: process.env, execArgv: [] })
  afterTest(() => user.kill('SIGKILL'))
  const [report] = await once(user, 'message')
  return { user, ...report }
}

const readRecord = (name: string) => JSON.parse(readFileSync(join(dataDir, name), 'utf8'))
const getSupervisorPid = (): number => readRecord('server.json').pid
const getServerPid = (): number => readRecord('last-server.json').pid
const getPort = (address: string) => Number(address.split(':').at(-1))
const listServerAndWatchdog = () => findProcesses(`--db-filename ${dataDir}/`)
const listServerPids = () =>
  listServerAndWatchdog().flatMap(({ pid, command }) => (command.startsWith('/bin/sh') ? [] : pid))

async function withClient<T>(address: string, use: (client: Client) => Promise<T>): Promise<T> {
  const connection = await Connection.connect({ address, connectTimeout: 20_000 })
  return use(new Client({ connection })).finally(() => connection.close())
}

const startRun = (address: string) =>
  withClient(address, ({ workflow }) => workflow.start('anything', { workflowId: 'kept', taskQueue: 'nobody' }))

const hasRun = (address: string) =>
  withClient(address, ({ workflow }) =>
    workflow
      .getHandle('kept')
      .describe()
      .then(
        () => true,
        (error) => (error.name === 'WorkflowNotFoundError' ? false : Promise.reject(error)),
      ),
  )

async function waitForNewServer(oldPid: number): Promise<void> {
  await waitUntilPasses(() => expect(getServerPid()).not.toBe(oldPid))
  await waitUntilPasses(() => expect(listServerPids()).toEqual([getServerPid()]))
}

async function occupyPort(port?: number) {
  const otherServer = createServer((socket) => socket.on('error', () => {}).end('220 another program\n'))
  afterTest(() => otherServer.close())
  return { otherServer: otherServer, port: await listenOnLoopback(otherServer, port) }
}

describe('one client', () => {
  test('gets a private server with a Web UI whose runs persist after it leaves', async () => {
    const first = await joinInProcess()
    expect(statSync(dataDir).mode & 0o777).toBe(0o700)
    expect(readFileSync(join(dataDir, '.gitignore'), 'utf8')).toBe('*\n')
    expect(await (await fetch(first.uiUrl)).text()).toMatch(/<html/i)
    const { config } = await withClient(first.address, (client) =>
      client.workflowService.describeNamespace({ namespace: 'default' }),
    )
    expect(Number(config?.workflowExecutionRetentionTtl?.seconds)).toBe(RETENTION_DAYS * 86_400)
    await startRun(first.address)

    await first.leave()
    expect(listServerPids()).toEqual([])

    const second = await joinInProcess()
    expect([second.address, second.uiUrl]).toEqual([first.address, first.uiUrl])
    expect(await hasRun(second.address)).toBe(true)
  })

  test('gets its preferred port only if that port is free', async () => {
    const occupied = await occupyPort()
    const { uiPort } = await choosePorts([])
    const server = await joinInProcess({ port: occupied.port, uiPort })
    expect(getPort(server.address)).not.toBe(occupied.port)
    expect(getPort(server.uiUrl)).toBe(uiPort)
  })

  test('loads no Temporal code and passes no API keys to the server', async () => {
    const environmentPath = join(scratch, 'environment')
    const wrapper = writeScript(join(scratch, 'wrapper'), `env > '${environmentPath}'; '${binary}' "$@"`)
    setEnv({ TEMPORAL_CLI: wrapper, OPENAI_API_KEY: 'sk-secret' })
    const { user, modules } = await joinInChildProcess()
    expect(modules.filter((path) => /@temporalio|\.node$/.test(path))).toEqual([])
    expect(readFileSync(environmentPath, 'utf8')).toMatch(/^PATH=/m)
    expect(readFileSync(environmentPath, 'utf8')).not.toContain('sk-secret')

    user.disconnect()
    await waitUntilPasses(() => expect(user.exitCode).toBe(0))
    await waitUntilPasses(() => expect(listServerPids()).toEqual([]))
  })

  test('does not hide other files in a shared directory', async () => {
    mkdirSync(dataDir, { mode: 0o755 })
    writeFileSync(join(dataDir, 'notes.md'), '')
    await joinInProcess()
    const ignored = readFileSync(join(dataDir, '.gitignore'), 'utf8').split('\n')
    expect(ignored).toContain('/temporal.db*')
    expect(ignored).not.toContain('*')
    expect(statSync(join(dataDir, 'temporal.db')).mode & 0o777).toBe(0o600)
  })
})

describe('several clients', () => {
  test('ten that join concurrently share one server until the last is killed', async () => {
    const users = await Promise.all(Array.from({ length: 10 }, joinInChildProcess))
    expect(new Set(users.map(({ address }) => address)).size).toBe(1)
    expect(listServerPids()).toHaveLength(1)
    expect(findProcesses(dataDir).filter(({ command }) => command.includes('supervisor.js'))).toHaveLength(1)

    for (const { user } of users) user.kill('SIGKILL')
    await waitUntilPasses(() => expect(findProcesses(dataDir)).toEqual([]))
  })

  test('keep the server after the one that started it gets Ctrl-C or leaves', async () => {
    const { user, address } = await joinInChildProcess()
    const pid = getServerPid()
    const [remainingUser, departingUser] = [await joinInProcess({ port: 1 }), await joinInProcess()]
    expect(remainingUser.address).toBe(address)

    process.kill(-user.pid!, 'SIGINT')
    await once(user, 'exit')
    await departingUser.leave()
    await startRun(address)
    expect(listServerPids()).toEqual([pid])
  })

  test('one that joins while the server is stopping restarts it at the same address', async () => {
    const first = await joinInProcess()
    await startRun(first.address)
    const [, second] = await Promise.all([first.leave(), joinInProcess()])
    expect(second.address).toBe(first.address)
    expect(await hasRun(second.address)).toBe(true)
  })

  test('two directories that race for the same ports get separate servers', async () => {
    const { port, uiPort } = await choosePorts([])
    const [one, other] = await Promise.all([
      joinInProcess({ port, uiPort }),
      joinInProcess({ port, uiPort, dataDir: join(scratch, 'other') }),
    ])
    await startRun(one.address)
    expect(await hasRun(other.address)).toBe(false)
  })

  test('a copy of a directory in use gets a separate server', async () => {
    const original = await joinInProcess()
    const pid = getServerPid()
    const copy = join(scratch, 'copy')
    cpSync(dataDir, copy, { recursive: true, filter: (path) => !path.includes('temporal.db') })
    expect((await joinInProcess({ dataDir: copy })).address).not.toBe(original.address)
    expect(listServerPids()).toEqual([pid])
  })
})

describe('after a crash', () => {
  test.each([
    ['the server', getServerPid],
    ['the supervisor', getSupervisorPid],
  ])('of %s, a supervised server restarts with the same address and runs', async (_, getTargetPid) => {
    const server = await joinInProcess()
    await startRun(server.address)
    const pid = getServerPid()
    process.kill(getTargetPid(), 'SIGKILL')

    await waitForNewServer(pid)
    expect(await hasRun(server.address)).toBe(true)
    await server.leave()
    expect(listServerPids()).toEqual([])
  })

  test('of the supervisor and its only client, no server process remains', async () => {
    const { user } = await joinInChildProcess()
    user.kill('SIGSTOP')
    process.kill(getSupervisorPid(), 'SIGKILL')
    user.kill('SIGKILL')
    await waitUntilPasses(() => expect(findProcesses(dataDir)).toEqual([]))
  })

  test('an orphaned server is terminated before another starts', async () => {
    const { address } = await joinInProcess()
    const pid = getServerPid()
    process.kill(listServerAndWatchdog().find((found) => found.pid !== pid)!.pid, 'SIGKILL')
    process.kill(getSupervisorPid(), 'SIGKILL')
    await waitForNewServer(pid)
    await startRun(address)
  })

  test('the server restarts when its occupied port becomes free', async () => {
    const warning = jest.spyOn(process, 'emitWarning').mockImplementation(() => {})
    afterTest(() => warning.mockRestore())
    const { address } = await joinInProcess()
    const [pid, supervisor] = [getServerPid(), getSupervisorPid()]
    process.kill(supervisor, 'SIGSTOP')
    process.kill(pid, 'SIGKILL')
    const { otherServer, port } = await waitUntilPasses(() => occupyPort(getPort(address))).finally(() =>
      process.kill(supervisor, 'SIGCONT'),
    )

    await waitUntilPasses(() => expect(warning.mock.calls[0]?.[0]).toContain(`port ${port} is taken`))
    otherServer.close()
    await waitForNewServer(pid)
    await startRun(address)
  })

  test('a stale lock, reused pids and ports, and a partial database affect no other process', async () => {
    const unrelatedProcess = spawn('sleep', ['60'])
    afterTest(() => unrelatedProcess.kill())
    const { port } = await occupyPort()
    mkdirSync(join(dataDir, 'server.json.lock'), { recursive: true })
    writeFileSync(join(dataDir, 'server.json'), JSON.stringify({ pid: unrelatedProcess.pid, port, token: 'old' }))
    writeFileSync(join(dataDir, 'last-server.json'), JSON.stringify({ pid: unrelatedProcess.pid, port, uiPort: port }))
    writeFileSync(join(dataDir, 'temporal.db'), '')
    writeFileSync(join(dataDir, 'temporal.db-unfinished'), '')

    await startRun((await joinInProcess()).address)
    expect(unrelatedProcess.signalCode).toBeNull()
  })

  test('clients of a deleted directory get an empty server at the same address', async () => {
    const { address } = await joinInProcess()
    await startRun(address)
    const pid = getServerPid()
    rmSync(dataDir, { recursive: true })
    await waitForNewServer(pid)
    expect(await hasRun(address)).toBe(false)
  })
})

describe('a startup failure', () => {
  test("reports the end of the server's log to every client without deleting a corrupt database", async () => {
    mkdirSync(dataDir)
    const damaged = 'not a database '.repeat(100)
    writeFileSync(join(dataDir, 'temporal.db'), damaged)
    const failure = { code: 'SERVER_START_FAILED', message: expect.stringMatching(/server\.log:\n.*not a database/s) }
    await Promise.all(
      [joinInProcess(), joinInProcess()].map((joining) => expect(joining).rejects.toMatchObject(failure)),
    )
    expect(readFileSync(join(dataDir, 'temporal.db'), 'utf8')).toBe(damaged)
  })

  test('reports the reason for a panic instead of its stack trace', async () => {
    const frames = `for n in $(seq 200); do printf 'main.run()\\n\\tmain.go:%s +0x8e\\n' $n; done`
    setEnv({ TEMPORAL_CLI: writeScript(join(scratch, 'panics'), `echo 'panic: disk full'; ${frames}; exit 2`) })
    await expect(joinInProcess()).rejects.toThrow(/exited with code 2.*\npanic: disk full$/)
  })

  test('names an unwritable directory', async () => {
    writeFileSync(dataDir, '')
    const inside = join(dataDir, 'inside')
    await expect(joinInProcess({ dataDir: inside })).rejects.toMatchObject({
      code: 'DATA_DIR_UNUSABLE',
      message: expect.stringContaining(inside),
    })
  })

  test('names an invalid TEMPORAL_CLI', async () => {
    setEnv({ TEMPORAL_CLI: join(scratch, 'missing') })
    await expect(joinInProcess()).rejects.toMatchObject({ code: 'TEMPORAL_CLI_NOT_FOUND' })
  })

  test('rejects an invalid port before modifying the directory', async () => {
    await expect(joinInProcess({ uiPort: 70_000 })).rejects.toThrow('uiPort must be')
    expect(existsSync(dataDir)).toBe(false)
  })
})
