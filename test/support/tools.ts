import { execFileSync } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import * as fs from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { findOnPath, isExecutable } from '../../dist/platform/processes/find-program'
import { getCacheDirectory } from '../../dist/worker/embedded-server/temporal-binary'
import { findProcesses } from './embedded-server'

/** Gives each test its own directory, and calls tools with it as the working directory. */
export function useWorkspace() {
  const space = {
    root: '',
    cwd: '',
    dataDir: '',
    put(path: string, content: string | Buffer) {
      fs.mkdirSync(dirname(join(space.cwd, path)), { recursive: true })
      fs.writeFileSync(join(space.cwd, path), content)
    },
    read: (path: string) => fs.readFileSync(join(space.cwd, path), 'utf8'),
    has: (path: string) => fs.existsSync(join(space.cwd, path)),
    call(tool, input: object, overrides = {}, method = 'execute'): Promise<any> {
      const context = { cwd: space.cwd, dataDir: space.dataDir, abortSignal: new AbortController().signal }
      return tool[method](tool.inputSchema.parse(input), { ...context, ...overrides })
    },
  }
  beforeEach(() => {
    space.root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'fermata-tools-')))
    space.cwd = join(space.root, 'work')
    space.dataDir = join(space.root, 'data')
  })
  afterEach(() => fs.rmSync(space.root, { recursive: true }))
  return space
}

/** A command whose grandchild ignores SIGTERM, writes `ready`, and would write `marker` after 20 s. */
export function buildSigtermIgnoringCommand(launcher = '') {
  const name = `stubborn-${randomUUID()}`
  const script = `trap "" TERM; touch ready; (exec -a ${name} sleep 20); touch marker`
  return { start: `${launcher} bash -c '${script}' &`, listSurvivors: () => findProcesses(name) }
}

/** Returns bwrap from PATH, or else installs it into the user's cache. */
export function findBubblewrap(): string {
  const prefix = join(getCacheDirectory(), 'fermata', 'bubblewrap')
  const cached = join(prefix, 'bin', 'bwrap')
  const found = findOnPath('bwrap') ?? [cached].find(isExecutable)
  if (found) return found
  const micromamba = findOnPath('micromamba')
  if (!micromamba)
    throw new Error('The sandbox tests need bwrap or micromamba on PATH. Install the bubblewrap package.')
  const args = ['create', '--yes', '--quiet', '--prefix', prefix, '--channel', 'conda-forge', 'bubblewrap']
  execFileSync(micromamba, args, { env: process.env, stdio: 'pipe', timeout: 240_000 })
  return cached
}
