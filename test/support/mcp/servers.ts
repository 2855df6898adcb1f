import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { mkdtempSync, readFileSync, realpathSync, rmSync } from 'node:fs'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js'
import { connectMCPTools, type MCPOptions } from '../../../dist'
import { createNotebookServer } from './notebook-server'

export const CANARY = 'mcp-canary-83c1f07be25d'
export const NOTEBOOK = join(__dirname, 'notebook-server.js')
export const resolveServerPath = (name: string) => require.resolve(`@modelcontextprotocol/server-${name}/dist/index.js`)

export const cleanups: (() => unknown)[] = []
afterEach(async () => {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup()
})

export function createTempDirectory(): string {
  const directory = realpathSync(mkdtempSync(join(tmpdir(), 'fermata-mcp-')))
  cleanups.push(() => rmSync(directory, { recursive: true }))
  return directory
}

/** An orphan stays in the process table until something reaps it, which a container may never do. */
export function isAlive(pid: number): boolean {
  try {
    process.kill(pid, 0)
    return process.platform !== 'linux' || !/\) Z/.test(readFileSync(`/proc/${pid}/stat`, 'utf8'))
  } catch {
    return false
  }
}

export async function connect(options: MCPOptions) {
  const connection = await connectMCPTools(options)
  cleanups.push(connection.disconnect)
  const findTool = (name: string) => connection.tools.find((candidate) => candidate.name === name)!
  let turn = 0
  const call = async (name: string, input = {}, context = {}): Promise<any> => {
    const defaultContext = { runId: 'run', taskId: 'task-1', agentName: 'a', abortSignal: new AbortController().signal }
    return findTool(name).execute(input, { ...defaultContext, toolCallId: `task-1.${++turn}.1`, ...context } as any)
  }
  return { ...connection, findTool: findTool, call }
}

export function createStdioNotebook() {
  const log = join(createTempDirectory(), 'log')
  const readLines = () => readFileSync(log, 'utf8').trim().split('\n')
  const listPids = () => [...new Set(readLines().map((line) => Number.parseInt(line, 10)))]
  return {
    options: { command: process.execPath, args: [NOTEBOOK, log] },
    events: () => readLines().map((line) => line.split(' ')[1]),
    listLivePids: () => listPids().filter(isAlive),
  }
}

export async function startHttpNotebook() {
  const sessions = new Map<unknown, StreamableHTTPServerTransport>()
  const state = { calls: [] as string[], refuseWith: 0 }
  const server = createServer(async (request, response) => {
    const { authorization = '', 'mcp-session-id': id } = request.headers
    const status = authorization === `Bearer ${CANARY}` ? state.refuseWith : 401
    if (status) return response.writeHead(status).end(`No entry for ${authorization.split(' ')[1]}`)
    if (id) return sessions.get(id)?.handleRequest(request, response) ?? response.writeHead(404).end()
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (newId) => void sessions.set(newId, transport),
      onsessionclosed: (oldId) => void sessions.delete(oldId),
    })
    await createNotebookServer((name) => state.calls.push(name)).connect(transport)
    return transport.handleRequest(request, response)
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const stop = () => new Promise((resolve) => server.close(resolve).closeAllConnections())
  cleanups.push(stop)
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`
  return Object.assign(state, { options: { url, headers: { Authorization: `Bearer ${CANARY}` } }, sessions, stop })
}
