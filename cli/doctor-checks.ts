import { execFile } from 'node:child_process'
import { existsSync } from 'node:fs'
import { promisify } from 'node:util'
import proto from '@temporalio/proto'
import { PROVIDERS } from '../activities/models/providers.ts'
import { resolveModel } from '../activities/models/resolve-model.ts'
import { SandboxedShellExecutor } from '../activities/tools/shell/index.ts'
import { DEFAULT_TASK_QUEUE } from '../common/protocol/run-input.ts'
import type { Awaitable } from '../common/util/async.ts'
import { getErrorMessage } from '../common/util/errors.ts'
import { formatNames, toSingleLine } from '../common/util/text.ts'
import { TemporalConnection } from '../history/connection/temporal-connection.ts'
import { resolveTarget } from '../history/connection/temporal-options.ts'
import { loadWorkerModule } from '../platform/native-runtime.ts'
import type { FermataOptions } from '../worker/config/config.ts'
import { findInstalledBinary } from '../worker/embedded-server/temporal-binary.ts'
import { applyFlags, getAddress, getDataDirectory, withServer } from './connection.ts'
import { withConnectedTeams } from './files/connect-teams.ts'
import { formatSkippedVariables, loadDotenv } from './files/dotenv.ts'
import { readTeamFile } from './files/team-file.ts'
import type { ServerFlags } from './flags.ts'
import { MANIFEST } from './init/package.ts'
import { formatCount } from './terminal/text.ts'

const { TASK_QUEUE_TYPE_WORKFLOW } = proto.temporal.api.enums.v1.TaskQueueType
const DAY_SECONDS = 86_400
const MIN_RETENTION_DAYS = 7
const RESPONSE_TIMEOUT_MS = 10_000

/** A check throws to report `failed`. `warning` means that the configuration works but may be unintended. */
interface CheckResult {
  state: 'ok' | 'warning' | 'failed'
  message: string
}

type Finding = { check: string } & CheckResult

/** Loads `teamPaths` as a run would, including MCP servers. The first valid file selects the server to check. */
export async function runChecks(teamPaths: string[], flags: ServerFlags): Promise<Finding[]> {
  // Load `.env` first, because Temporal's worker module reads its log level on import.
  const dotenv = await runCheck('.env', () => checkDotenv(flags.dotenv))
  const findings = [await runCheck('Node', checkNode), dotenv, await runCheck('Keys', checkKeys)]
  findings.push(await runCheck('Shell', checkSandbox))
  let orchestrator: FermataOptions | undefined
  for (const path of teamPaths) {
    const finding = await runCheck('Team', async () => {
      const file = await readTeamFile(path)
      orchestrator ??= file.orchestrator
      const { name, agents } = await withConnectedTeams([file], async () => file.team)
      return { state: 'ok', message: `${path} defines "${name}", with ${formatCount(agents.length, 'agent')}.` }
    })
    findings.push(finding)
  }
  return [...findings, ...(await checkTemporal(applyFlags(flags, orchestrator)))]
}

/** Converts an exception of `execute` to a `failed` finding, so that the remaining checks still run. */
async function runCheck(check: string, execute: () => Awaitable<CheckResult>): Promise<Finding> {
  try {
    return { check, ...(await execute()) }
  } catch (error) {
    return { check, state: 'failed', message: getErrorMessage(error) }
  }
}

function checkNode(): CheckResult {
  const minimum = MANIFEST.engines.node.replace('>=', '')
  const { node } = process.versions
  if (node.localeCompare(minimum, 'en', { numeric: true }) < 0)
    throw new Error(`${node} is too old. Use ${minimum} or later.`)
  try {
    loadWorkerModule()
  } catch (error) {
    throw new Error(
      `Temporal's native worker does not load. On Linux it needs glibc, which Alpine lacks. ${getErrorMessage(error)}`,
    )
  }
  return { state: 'ok', message: `${node}, and Temporal's native worker loads.` }
}

/** A warning at most, because only agents that have the `bash` tool need a sandbox. */
export async function checkSandbox(): Promise<CheckResult> {
  try {
    await new SandboxedShellExecutor().start()
    return { state: 'ok', message: 'The shell sandbox starts.' }
  } catch (error) {
    const cause = getErrorMessage(error).replaceAll('\n', ' ')
    return { state: 'warning', message: `A task that calls the bash tool will fail. ${cause}` }
  }
}

async function checkDotenv(flag: ServerFlags['dotenv']): Promise<CheckResult> {
  const loaded = await loadDotenv(flag)
  if (!loaded) return { state: 'ok', message: 'None is read.' }
  const message = `${loaded.path} sets ${loaded.loadedNames.join(', ') || 'nothing'}.`
  if (loaded.skippedNames.length === 0) return { state: 'ok', message }
  return { state: 'warning', message: `${message} ${formatSkippedVariables(loaded)}` }
}

/** Reports variable names, never values. Sends no request to validate an API key. */
function checkKeys(): CheckResult {
  const names = Object.values(PROVIDERS).flatMap(({ keyVariables }) =>
    keyVariables.filter((name) => process.env[name]?.trim()),
  )
  const keys = names.length > 0 ? `Set, and not validated: ${names.join(', ')}.` : 'No provider has a key set.'
  if (!process.env.FERMATA_MODEL?.trim()) {
    const message = `${keys} FERMATA_MODEL is not set, so each team must name its model.`
    return { state: names.length > 0 ? 'ok' : 'warning', message }
  }
  const { adapter, model } = resolveModel({})
  return { state: 'ok', message: `FERMATA_MODEL is ${adapter.name}/${model}. ${keys}` }
}

/** Installs nothing and creates no data directory, so checks the embedded server only if its database exists. */
async function checkTemporal(options: FermataOptions): Promise<Finding[]> {
  const workerFindings: Finding[] = []
  const serverFinding = await runCheck('Server', async () => {
    const directory = await getDataDirectory(options)
    const address = await getAddress(options)
    if (!address) {
      const binary = await findInstalledBinary()
      if (!binary) {
        const message = 'No address is set and `temporal` is not installed. The first run will install it.'
        return { state: 'warning', message }
      }
      const { stdout } = await promisify(execFile)(binary, ['--version'], { timeout: RESPONSE_TIMEOUT_MS })
      const message = `The first run will start ${binary}, ${toSingleLine(stdout, 80)}, on ${directory.path}.`
      if (!existsSync(directory.database)) return { state: 'ok', message }
    }
    return withServer(options, async ({ temporal }) => {
      const connection = await TemporalConnection.connect(resolveTarget(temporal))
      try {
        const result = await checkServer(connection, address ?? directory.path)
        workerFindings.push(await runCheck('Workers', () => checkWorkers(connection)))
        return result
      } finally {
        await connection.close()
      }
    })
  })
  return [serverFinding, ...workerFindings]
}

async function checkServer(connection: TemporalConnection, location: string): Promise<CheckResult> {
  const { namespace, service } = connection
  const [{ serverVersion }, { config }] = await callWithDeadline(connection, () =>
    Promise.all([service.getSystemInfo({}), service.describeNamespace({ namespace })]),
  )
  const days = Math.floor(Number(config?.workflowExecutionRetentionTtl?.seconds ?? 0) / DAY_SECONDS)
  const message = `Temporal ${serverVersion} at ${location}. The namespace "${namespace}" keeps a finished run for ${formatCount(days, 'day')}.`
  if (days >= MIN_RETENTION_DAYS) return { state: 'ok', message }
  return { state: 'warning', message: `${message} Raise its retention, or export the runs.` }
}

/** Temporal lists a poller for some minutes after it has stopped. */
async function checkWorkers(connection: TemporalConnection): Promise<CheckResult> {
  const name = connection.target.taskQueue ?? DEFAULT_TASK_QUEUE
  const request = { namespace: connection.namespace, taskQueue: { name }, taskQueueType: TASK_QUEUE_TYPE_WORKFLOW }
  const { pollers } = await callWithDeadline(connection, () => connection.service.describeTaskQueue(request))
  const identities = formatNames(pollers.map(({ identity }) => identity ?? ''))
  if (pollers.length > 0) return { state: 'ok', message: `Recently polled task queue "${name}": ${identities}.` }
  return {
    state: 'warning',
    message: `No worker is polling task queue "${name}", so a run that a client starts there will wait. Start one with the worker command. The run and task commands need none.`,
  }
}

function callWithDeadline<Result>(connection: TemporalConnection, request: () => Promise<Result>): Promise<Result> {
  return connection.call(undefined, () => connection.client.withDeadline(Date.now() + RESPONSE_TIMEOUT_MS, request))
}
