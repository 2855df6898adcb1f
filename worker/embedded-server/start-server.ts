import { execFile } from 'node:child_process'
import { readFile } from 'node:fs/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { getErrorMessage } from '../../common/util/errors.ts'
import { spawnSupervised } from '../../platform/processes/spawn-tree.ts'
import type { DataDirectory } from './data-directory.ts'
import { beginDatabase, FIRST_START_CONFIG, finishDatabase } from './database-setup.ts'
import { choosePorts, LOOPBACK, type Ports } from './ports.ts'
import type { PortRequest } from './protocol.ts'
import { DYNAMIC_CONFIG, SHORT_LIVED_SERVER_CONFIG, SQLITE_PRAGMAS } from './server-flags.ts'
import { openServerLog, type ServerLog } from './server-log.ts'

const START_TIMEOUT_MS = 60_000
const START_ATTEMPTS = 3
/** Printed once every port is bound. Unlike a port probe, it cannot match another data directory's server. */
const READY_BANNER = /Server: +\S+:\d+/

export interface RunningServer {
  ports: Ports
  exited: Promise<unknown>
  stop(): Promise<void>
}

interface LaunchOptions {
  binary: string
  directory: DataDirectory
  log: ServerLog
  deadline: AbortSignal
}

/** Resolves once the server accepts requests. Error messages are user-facing. */
export async function startServer(
  binary: string,
  directory: DataDirectory,
  request: PortRequest,
): Promise<RunningServer> {
  await killPreviousServer(directory)
  const log = openServerLog(directory.log)
  const deadline = AbortSignal.timeout(START_TIMEOUT_MS)
  let preferences = [request, directory.lastServer.read() ?? {}]
  for (let attempt = 1; ; attempt++) {
    const ports = await choosePorts(preferences)
    if (request.pinned && ports.port !== request.port) {
      throw new Error(`The embedded Temporal server cannot restart while port ${request.port} is taken.`)
    }
    try {
      return await launchServer({ binary, directory, log, deadline }, ports)
    } catch (error) {
      const output = log.takeTail()
      if (attempt === START_ATTEMPTS || deadline.aborted) {
        throw new Error(
          `The embedded Temporal server (${binary}) did not start: ${getErrorMessage(error)}. ` +
            `The end of ${directory.log}:\n${output || '(empty)'}`,
        )
      }
      // Another process may have bound a port after `choosePorts`, which the server can report as only a panic. Retry
      // with new ports, because two servers that retry the same ports could conflict again.
      if (!request.pinned) preferences = []
    }
  }
}

async function launchServer(
  { binary, directory, log, deadline }: LaunchOptions,
  { httpPort, ...ports }: Ports & { httpPort: number },
): Promise<RunningServer> {
  const isNew = beginDatabase(directory)
  const config = { ...DYNAMIC_CONFIG, ...SHORT_LIVED_SERVER_CONFIG, ...(isNew && FIRST_START_CONFIG) }
  const { child } = spawnSupervised(binary, [
    ...['server', 'start-dev', '--db-filename', directory.database, '--ip', LOOPBACK],
    ...['--port', `${ports.port}`, '--ui-port', `${ports.uiPort}`, '--http-port', `${httpPort}`],
    ...repeatFlag('--sqlite-pragma', SQLITE_PRAGMAS, String),
    ...repeatFlag('--dynamic-config-value', config, JSON.stringify),
  ])
  child.stdout?.on('data', log.append)
  child.stderr?.on('data', log.append)
  const exited = new Promise<string>((resolve) => {
    child.on('error', (error) => resolve(error.message))
    child.on('close', (code, signal) => resolve(`it exited with ${signal ?? `code ${code}`}`))
  })
  async function stop(): Promise<void> {
    // A graceful shutdown takes an extra second and has no benefit: every acknowledged write is already on disk.
    child.kill('SIGKILL')
    await exited
  }

  try {
    if (child.pid) directory.lastServer.write({ pid: child.pid, ...ports })
    await new Promise<void>((resolve, reject) => {
      child.stdout?.on('data', (text) => READY_BANNER.test(`${text}`) && resolve())
      deadline.throwIfAborted()
      deadline.onabort = () => reject(new Error(`it was not ready after ${START_TIMEOUT_MS / 1000} s`))
      exited.then((reason) => reject(new Error(reason)))
    })
    if (isNew) await finishDatabase(directory, httpPort, deadline)
    return { ports, exited, stop }
  } catch (error) {
    await stop()
    throw error
  }
}

function repeatFlag(flag: string, values: object, format: (value: unknown) => string): string[] {
  return Object.entries(values).flatMap(([key, value]) => [flag, `${key}=${format(value)}`])
}

/**
 * Kills the previous server of `directory`, because two servers on one database both fail. Its pid may have been
 * reused, so the process is killed only if its command line names this database.
 */
export async function killPreviousServer(directory: DataDirectory): Promise<void> {
  const pid = directory.lastServer.read()?.pid
  while (pid && (await getCommandLine(pid)).includes(`--db-filename ${directory.database} `)) {
    try {
      process.kill(pid, 'SIGKILL')
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error
    }
    await sleep(20)
  }
}

/** Returns an empty string if process `pid` does not exist. */
async function getCommandLine(pid: number): Promise<string> {
  try {
    // Slim Linux images have no `ps`.
    if (process.platform === 'linux') return (await readFile(`/proc/${pid}/cmdline`, 'utf8')).replaceAll('\0', ' ')
    return (await promisify(execFile)('ps', ['-ww', '-o', 'args=', '-p', `${pid}`])).stdout
  } catch {
    return ''
  }
}
