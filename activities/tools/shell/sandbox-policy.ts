import { mkdir, readdir, realpath, stat } from 'node:fs/promises'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { FermataError } from '../../../common/util/errors.ts'
import { ignoreMissingPath } from '../../../platform/files.ts'
import { containsPath, isDataDirectoryPath, isDotenvName, resolveLinks } from '../files/confinement.ts'
import type { ShellExecOptions } from './executor.ts'

/** The file system access of one command. All paths are absolute, with symbolic links resolved. */
export interface SandboxPolicy {
  workspace: string
  readOnlyPaths: string[]
  /** Inaccessible even below an allowed path: the home directory, data directories and dotenv files. */
  hiddenPaths: string[]
}

/** Throws `SANDBOX_UNAVAILABLE` if `options.workspace` cannot be confined. */
export async function resolveSandboxPolicy(
  options: ShellExecOptions,
  configuredReadOnlyPaths: readonly string[],
): Promise<SandboxPolicy> {
  if (options.workspace === null) throw buildSandboxError("the agent's cwd is null.", 'Give the agent a cwd.')
  const [workspace, home, dataDir] = await Promise.all([
    realpath(options.workspace),
    resolveLinks(homedir()),
    resolveLinks(options.dataDir),
  ])
  const readOnlyPaths = await Promise.all(configuredReadOnlyPaths.map(resolveReadOnlyPath))
  if (containsPath(workspace, home))
    throw buildSandboxError(`cwd ${workspace} contains the home directory.`, 'Give the agent a narrower cwd.')
  if (containsPath(dataDir, workspace) || isDataDirectoryPath(workspace))
    throw buildSandboxError(`cwd ${workspace} is in Fermata's data directory.`, 'Give the agent another cwd.')
  const writablePath = readOnlyPaths.find((path) => containsPath(workspace, path))
  if (writablePath)
    throw buildSandboxError(
      `readOnlyPaths entry ${writablePath} is inside cwd, which is writable.`,
      'Move it out of cwd.',
    )

  // Creates `dataDir` so that it can be hidden. Otherwise a command could create it and write to it.
  if (containsPath(workspace, dataDir)) await mkdir(dataDir, { recursive: true, mode: 0o700 })
  const hiddenPaths = new Set([home, dataDir])
  // The worker may be installed below a system path, such as /usr/local.
  for (const name of await readdir('.').catch(() => [])) await hideDotenvFile('.', name, hiddenPaths)
  for (const directory of [workspace, ...readOnlyPaths])
    await collectHiddenPaths(directory, hiddenPaths, options.abortSignal)
  return { workspace, readOnlyPaths, hiddenPaths: [...hiddenPaths] }
}

function resolveReadOnlyPath(path: string): Promise<string> {
  return realpath(path).catch((error: NodeJS.ErrnoException) => {
    throw buildSandboxError(`readOnlyPaths entry ${path} cannot be opened (${error.code}).`, 'Correct or remove it.')
  })
}

async function collectHiddenPaths(directory: string, hiddenPaths: Set<string>, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted()
  if (hiddenPaths.has(directory)) return
  const entries = await readdir(directory, { withFileTypes: true })
    .catch(ignoreMissingPath)
    // An unreadable directory may contain a path to hide, and a command could make it readable again.
    .catch(() => void hiddenPaths.add(directory))
  for (const entry of entries ?? []) {
    const path = join(directory, entry.name)
    if (isDataDirectoryPath(entry.name) && !entry.isSymbolicLink()) hiddenPaths.add(path)
    else if (entry.isDirectory()) await collectHiddenPaths(path, hiddenPaths, signal)
    else await hideDotenvFile(directory, entry.name, hiddenPaths)
  }
}

/** For a symbolic link, hides the target. A directory named `.env` is a Python environment, and stays visible. */
async function hideDotenvFile(directory: string, name: string, hiddenPaths: Set<string>): Promise<void> {
  if (!isDotenvName(name)) return
  const path = join(directory, name)
  const stats = await stat(path).catch(() => undefined)
  if (stats?.isFile() || stats?.isFIFO()) hiddenPaths.add(await resolveLinks(path))
}

const INSTALL_ADVICE: Partial<Record<NodeJS.Platform, string>> = {
  linux:
    'Install the bubblewrap package ("apt-get install bubblewrap", "dnf install bubblewrap") and allow user namespaces.',
  darwin: 'The worker needs /usr/bin/sandbox-exec, which is part of macOS, and must not itself run in a sandbox.',
}
const UNSUPPORTED_ADVICE = 'Run the worker on macOS, or on Linux (WSL 2 included) with the bubblewrap package.'

/** Returns a `SANDBOX_UNAVAILABLE` error, which fails the task. `advice` defaults to this platform's setup steps. */
export function buildSandboxError(
  reason: string,
  advice = INSTALL_ADVICE[process.platform] ?? UNSUPPORTED_ADVICE,
): FermataError {
  return new FermataError(
    'SANDBOX_UNAVAILABLE',
    `The shell sandbox cannot start: ${reason}\n${advice} ` +
      "To run commands with no sandbox and all the worker's permissions, set shellExecutor: 'local'.",
    { kind: 'tool' },
  )
}
