// usage: npm run sweep -- [small large]
// Times each feature through each interface, at two sizes.

import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { FermataClient } from '../../dist/client/index.js'
import { createHandler, toNodeListener } from '../../dist/http/index.js'
import { Fermata, type RunHandle, renderRunViewer, type TaskInput } from '../../dist/index.js'
import { createWorker } from '../../dist/worker/index.js'
import { startTemporalServer } from '../harness/temporal-server.ts'
import { range, replanned, team } from './team.ts'

interface RunSpec {
  team?: string
  goal?: string
  tasks?: TaskInput[]
}

type ExecuteRun = (teamName: string, spec: RunSpec) => Promise<unknown>
type ReadRun = (runId: string) => Promise<unknown>

interface Starter<Team> {
  runTeam(team: Team, goal: string): Promise<{ success: boolean }>
  runTasks(team: Team, tasks: TaskInput[]): Promise<{ success: boolean }>
}

const SIZES = process.argv.length > 2 ? process.argv.slice(2).map(Number) : [20, 200]
const TEAMS = [team, replanned]

const createGraphBuilder = (assignee: string, taskOptions?: object) => (size: number) => ({
  tasks: range(size).map((n) => ({ title: `t${n}`, assignee, dependsOn: n > 4 ? [`t${n >> 1}`] : [], ...taskOptions })),
})
const SPEC_BUILDERS: Record<string, (size: number) => RunSpec> = {
  'A goal, planned': (size) => ({ goal: `First plan ${size} tasks, then do them.` }),
  'A graph': createGraphBuilder('plain'),
  'With a side effect each': createGraphBuilder('booker'),
  'With two judges each': createGraphBuilder('plain', { verify: { judges: ['judge', 'judge'] } }),
  'With two sub-agents each': createGraphBuilder('parent'),
  'With board, memory and mail': createGraphBuilder('sharer'),
  'Code agents over the bus': createGraphBuilder('source'),
  'With a replanner after each': (size) => ({ ...createGraphBuilder('plain')(size), team: 'replanned' }),
}

async function measureMs(action: () => Promise<unknown>): Promise<string> {
  const startedAt = performance.now()
  await action()
  return Math.round(performance.now() - startedAt).toLocaleString('en-US')
}

async function startInterfaces(address: string, directory: string) {
  const library = new Fermata({ temporal: { address } })
  const teams = Object.fromEntries(TEAMS.map((item) => [item.name, library.createTeam(item.name, item)]))
  const worker = await createWorker({ temporal: { address }, teams: TEAMS })
  const client = new FermataClient({ temporal: { address } })
  const handler = createHandler(client, {
    teams: Object.keys(teams),
    authorize: () => ({ includeContent: true, permissions: ['setTasks'] }),
  })
  const server = createServer(toNodeListener(handler)).listen(0, '127.0.0.1')
  await once(server, 'listening')

  const sendRequest = async (path: string, body?: object) => {
    const post = body && { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) }
    const response = await fetch(`http://127.0.0.1:${(server.address() as AddressInfo).port}${path}`, post)
    assert.ok(response.ok, path)
    return response.text()
  }
  const runCommand = (...args: string[]) =>
    promisify(execFile)(
      process.execPath,
      [join(import.meta.dirname, '../../dist/cli/main.js'), ...args, '--address', address],
      {
        cwd: directory,
        maxBuffer: Infinity,
      },
    )
  const writeTeamFile = (name: string, tasks?: TaskInput[]) => {
    const source = `module.exports = { team: require(${JSON.stringify(join(import.meta.dirname, 'team.ts'))}).${name === 'sweep' ? 'team' : name}, tasks: ${JSON.stringify(tasks)} }`
    writeFileSync(join(directory, 'work.cjs'), source)
    return 'work.cjs'
  }
  const createExecutor =
    <Team>(starter: Starter<Team>, getTeam: (name: string) => Team): ExecuteRun =>
    async (name, { goal, tasks = [] }) =>
      assert.ok((await (goal ? starter.runTeam(getTeam(name), goal) : starter.runTasks(getTeam(name), tasks))).success)

  const run: Record<string, ExecuteRun> = {
    Library: createExecutor(library, (name) => teams[name]),
    Client: createExecutor(client, String),
    async HTTP(name, spec) {
      const { runId } = JSON.parse(await sendRequest('/runs', { team: name, ...spec }))
      assert.match(await sendRequest(`/runs/${runId}/events`), /"run_end","status":"ok"/)
    },
    Command: (name, { goal, tasks }) =>
      goal
        ? runCommand('run', '--team', writeTeamFile(name), '--goal', goal)
        : runCommand('task', '--file', writeTeamFile(name, tasks)),
  }
  async function close() {
    server.close().closeAllConnections()
    await Promise.all([library.close(), client.close(), worker.close()])
  }
  return { run, library, client, http: sendRequest, command: runCommand, fileOf: writeTeamFile, close }
}

/** Returns the operations on an ended run, each with one function per interface, in the order of `run`. */
function buildReaders({
  library,
  client,
  http: sendRequest,
  command: runCommand,
  fileOf: writeTeamFile,
}: Awaited<ReturnType<typeof startInterfaces>>): Record<string, (ReadRun | undefined)[]> {
  const createHandleReaders = (use: (run: RunHandle) => Promise<unknown>) =>
    [library, client].map((item) => (id: string) => use(item.getRun(id)))
  const fork = async (run: RunHandle) => (await run.fork({ from: 't9' })).result()
  return {
    'Read the result': [
      ...createHandleReaders((run) => run.result()),
      (id) => sendRequest(`/runs/${id}/result`),
      (id) => runCommand('show', id),
    ],
    "Read the team's state": [
      ...createHandleReaders((run) => run.teamState()),
      (id) => sendRequest(`/runs/${id}/state`),
      (id) => runCommand('state', id),
    ],
    Trace: [...createHandleReaders((run) => run.trace()), undefined, (id) => runCommand('trace', id)],
    'Write the viewer': [
      ...createHandleReaders((run) => renderRunViewer({ run })),
      undefined,
      (id) => runCommand('dashboard', id),
    ],
    Verify: [
      ...createHandleReaders(async (run) => assert.ok((await run.verify()).ok)),
      undefined,
      (id) => runCommand('verify', id),
    ],
    Fork: [
      ...createHandleReaders(fork),
      undefined,
      (id) => runCommand('fork', id, '--from', 't9', '--team', writeTeamFile('sweep')),
    ],
  }
}

async function main() {
  const directory = mkdtempSync(join(tmpdir(), 'fermata-sweep-'))
  const server = await startTemporalServer({ directory })
  const interfaces = await startInterfaces(server.address, directory)
  const printRow = (...cells: unknown[]) => console.log(`| ${cells.join(' | ')} |`)
  const measureEachSize = async (action: (size: number) => Promise<unknown>) => {
    const times = []
    for (const size of SIZES) times.push(await measureMs(() => action(size)))
    return times.join(' / ')
  }
  try {
    for (const run of Object.values(interfaces.run)) await run('sweep', SPEC_BUILDERS['With two sub-agents each'](20))
    printRow(`ms for ${SIZES.join(' / ')} tasks`, ...Object.keys(interfaces.run))
    printRow('---', ...Object.keys(interfaces.run).map(() => '--:'))
    for (const [name, buildSpec] of Object.entries(SPEC_BUILDERS)) {
      const cells = []
      for (const run of Object.values(interfaces.run)) {
        const start = ({ team: teamName = 'sweep', ...spec }: RunSpec) => run(teamName, spec)
        cells.push(await measureEachSize((size) => start(buildSpec(size))))
      }
      printRow(name, ...cells)
    }

    for (const size of SIZES)
      await interfaces.client.runTasks('sweep', createGraphBuilder('sharer')(size).tasks, { runId: `read-${size}` })
    for (const [name, readers] of Object.entries(buildReaders(interfaces))) {
      const cells = []
      for (const read of readers) cells.push(read ? await measureEachSize((size) => read(`read-${size}`)) : '')
      printRow(name, ...cells)
    }
  } finally {
    await interfaces.close()
    await server.stop()
    rmSync(directory, { recursive: true })
  }
}

main().catch((error) => {
  console.error(error)
  process.exitCode = 1
})
