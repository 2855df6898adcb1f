import { type ChildProcess, spawn } from 'node:child_process'
import { connect, type Socket } from 'node:net'
import { join, parse } from 'node:path'
import { FermataError } from '../../common/util/errors.ts'
import { buildChildEnvironment } from '../../platform/processes/spawn-tree.ts'
import type { DataDirectory, SupervisorRecord } from './data-directory.ts'
import { withLock } from './lock.ts'
import { LOOPBACK, type Ports } from './ports.ts'
import { onMessage, type PortRequest, type Reply, sendMessage } from './protocol.ts'
import { findTemporalBinary } from './temporal-binary.ts'

/** A supervisor replies immediately. A timeout means that it is unresponsive, or that another process has its port. */
const WELCOME_TIMEOUT_MS = 5000

/** One client's connection to the supervisor. The server runs while at least one is open. */
export interface SupervisorConnection {
  socket: Socket
  /** The result of server startup. Undefined if the connection closed first. */
  outcome: Promise<Ports | FermataError | undefined>
  closed: Promise<void>
}

const SUPERVISOR_PROGRAM = join(import.meta.dirname, 'supervisor.js')

export function createStartError(message: string): FermataError {
  return new FermataError('SERVER_START_FAILED', message, { kind: 'framework' })
}

/** Returns undefined if `directory` has no running supervisor. */
export async function connectToSupervisor(
  directory: DataDirectory,
  ports: PortRequest,
): Promise<SupervisorConnection | undefined> {
  const record = directory.supervisor.read()
  if (!record?.port || !isAlive(record.pid)) return undefined

  const socket = connect(record.port, LOOPBACK)
  const closed = new Promise<void>((resolve) => socket.on('close', () => resolve()))
  // The timeout starts at `Hello` and fires after pending reads, so a blocked local event loop cannot trigger it.
  let welcomeTimer: NodeJS.Timeout | undefined
  socket.on('connect', () => {
    sendMessage(socket, { token: record.token, dataDir: directory.path, ports })
    welcomeTimer = setTimeout(() => setImmediate(() => welcomeTimer && socket.destroy()), WELCOME_TIMEOUT_MS)
  })

  const link = await new Promise<SupervisorConnection | undefined>((resolveConnection) => {
    const outcome: SupervisorConnection['outcome'] = new Promise((resolveOutcome) => {
      onMessage<Reply>(socket, (reply) => {
        if (reply.type === 'welcome') resolveConnection({ socket, outcome, closed })
        if (reply.type === 'ready') resolveOutcome(reply.ports)
        if (reply.type === 'failed') resolveOutcome(createStartError(reply.message))
      })
      closed.then(() => resolveOutcome(undefined))
    })
    closed.then(() => resolveConnection(undefined))
  })
  clearTimeout(welcomeTimer)
  welcomeTimer = undefined
  return link
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0)
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'EPERM'
  }
}

/** Connects to the supervisor of `directory`, launching one if needed. Returns undefined if it exits immediately. */
export async function connectOrLaunchSupervisor(
  directory: DataDirectory,
  ports: PortRequest,
): Promise<SupervisorConnection | undefined> {
  const link = await connectToSupervisor(directory, ports)
  if (link) return link
  // Outside the lock, because an install can take minutes.
  const binary = await findTemporalBinary()
  return withLock(
    directory.supervisor.path,
    async () => (await connectToSupervisor(directory, ports)) ?? launchSupervisor(binary, directory, ports),
  )
}

async function launchSupervisor(binary: string, directory: DataDirectory, ports: PortRequest) {
  const child = spawn(process.execPath, [SUPERVISOR_PROGRAM, binary, directory.path], {
    // A separate process group, so that Ctrl-C stops one client and not the shared server.
    detached: true,
    windowsHide: true,
    cwd: parse(directory.path).root,
    env: buildChildEnvironment(),
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
  })
  try {
    // The launcher writes the record under the lock, so an orphaned supervisor is never found and starts no server.
    directory.supervisor.write(await receiveRecord(child))
    return await connectToSupervisor(directory, ports)
  } finally {
    if (child.connected) child.disconnect()
    child.unref()
  }
}

function receiveRecord(child: ChildProcess): Promise<SupervisorRecord> {
  return new Promise((resolve, reject) => {
    child.once('message', (record) => resolve(record as SupervisorRecord))
    child.once('error', reject)
    child.once('exit', (code, signal) => reject(new Error(`${SUPERVISOR_PROGRAM} exited with ${signal ?? code}`)))
  })
}
