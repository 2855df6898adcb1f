import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { join as shellJoin } from 'shlex'
import { type Respond, startModelServer } from './model-server'
import { TEMPORAL_VARIABLES, useNamespace } from './shared-server'

export const ROOT = join(__dirname, '../..')
export const MAIN = join(ROOT, 'dist/cli/main.js')
export const API_KEY = 'sk-cli-canary-7d41b09e'
export const COLUMNS = 100

export const WRITER_TEAM = {
  name: 'desk',
  requireApproval: { tools: 'consequential' },
  agents: [{ name: 'clerk', toolPreset: 'readwrite', cwd: 'out' }],
}

export const buildWriteCall = (path: string, content = 'Hello') => ({ name: 'file_write', input: { path, content } })

/** Returns a model script that makes `calls`, then answers with their results. */
export const replyWithCalls =
  (...calls: { name: string; input: object }[]): Respond =>
  ({ turn, results }) =>
    turn === 0 ? { calls } : `Result: ${results.map((result) => result.content).join(' ')}`

const cleanups: (() => unknown)[] = []

afterEach(async () => {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup()
})

function launchProcess([program, ...args]: string[], cwd: string, env: NodeJS.ProcessEnv) {
  const child = spawn(program!, args, { cwd, env, detached: true })
  const text = { stdout: '', stderr: '' }
  for (const name of ['stdout', 'stderr'] as const)
    child[name].setEncoding('utf8').on('data', (data) => (text[name] += data))
  let ended = false
  const done = once(child, 'close').then(([code]) => {
    ended = true
    return {
      code,
      ...text,
      get json() {
        return JSON.parse(text.stdout)
      },
    }
  })
  cleanups.push(async () => {
    if (child.pid && child.exitCode === null && !child.signalCode) process.kill(-child.pid, 'SIGKILL')
    await done
  })
  let outputOffset = 0
  return {
    child,
    text,
    done,
    type: (keys: string) => child.stdin.write(keys),
    /** Waits for `expected` to appear in `stream` after the previous match. */
    async waitForOutput(expected: string, stream: keyof typeof text = 'stdout'): Promise<void> {
      for (const deadline = Date.now() + 40_000; !text[stream].includes(expected, outputOffset); await sleep(20)) {
        if (ended || Date.now() > deadline) throw new Error(`Never saw "${expected}" in:\n${text.stdout}${text.stderr}`)
      }
      outputOffset = text[stream].indexOf(expected, outputOffset) + expected.length
    },
  }
}

/** `script` gives the command a real terminal. A machine without it fails these tests. */
function wrapInTerminal(command: string[]): string[] {
  const line = `stty cols ${COLUMNS} rows 50; exec ${shellJoin(command)}`
  if (process.platform === 'darwin') return ['script', '-q', '/dev/null', 'sh', '-c', line]
  return ['script', '-qefc', line, '/dev/null']
}

/** Creates an empty directory to run commands in. Every process started in it is killed after the test. */
export function createWorkspace(variables: NodeJS.ProcessEnv = {}) {
  const directory = realpathSync(mkdtempSync(join(tmpdir(), 'fermata cli-')))
  cleanups.push(() => rmSync(directory, { recursive: true, force: true, maxRetries: 5 }))
  // A developer's own Temporal profile must not apply.
  const profile = join(directory, 'no-profile.toml')
  const env: NodeJS.ProcessEnv = { ...process.env, TEMPORAL_CONFIG_FILE: profile, ...variables }
  Object.assign(env, { NO_COLOR: '1', FORCE_COLOR: undefined, SHELL: '/bin/sh', TERM: 'xterm' })
  const spawnInWorkspace = (command: string[]) => launchProcess(command, directory, env)
  const start = (...args: string[]) => spawnInWorkspace([process.execPath, MAIN, ...args])
  return {
    directory: directory,
    env,
    start,
    spawn: spawnInWorkspace,
    spawnOnTerminal: (command: string[]) => spawnInWorkspace(wrapInTerminal(command)),
    fermata: (...args: string[]) => start(...args).done,
    terminal: (...args: string[]) => spawnInWorkspace(wrapInTerminal([process.execPath, MAIN, ...args])),
    shell: (line: string) => spawnInWorkspace(['bash', '-c', line]).done,
    read: (path: string) => readFileSync(join(directory, path), 'utf8'),
    write(path: string, content: string | Buffer | object): string {
      mkdirSync(dirname(join(directory, path)), { recursive: true })
      const isRaw = typeof content === 'string' || Buffer.isBuffer(content)
      writeFileSync(join(directory, path), isRaw ? content : JSON.stringify(content))
      return path
    },
  }
}

/** Creates a workspace whose model is a local server, and whose `team.json` needs approval to write files. */
export async function createWorkspaceWithModel(respond: Respond, variables: NodeJS.ProcessEnv = {}) {
  const model = await startModelServer(respond)
  cleanups.push(model.close)
  const modelVariables = { FERMATA_MODEL: 'openai/test', OPENAI_BASE_URL: model.baseURL, OPENAI_API_KEY: API_KEY }
  const space = createWorkspace({ ...modelVariables, ...variables })
  space.write('team.json', WRITER_TEAM)
  return { ...space, model }
}

/** Gives a test file a namespace on the shared server, which its commands find through TEMPORAL_VARIABLES. */
export function useServer() {
  useNamespace()
  return (respond: Respond) => createWorkspaceWithModel(respond, TEMPORAL_VARIABLES)
}

export const buildSingleRunArgs = (runId: string) => [
  'run',
  '--team',
  'team.json',
  '--goal',
  'Write.',
  '--mode',
  'single',
  '--run-id',
  runId,
]
