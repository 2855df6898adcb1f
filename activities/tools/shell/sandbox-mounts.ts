import { lstat } from 'node:fs/promises'
import { dirname } from 'node:path'
import { ignoreMissingPath } from '../../../platform/files.ts'
import { containsPath } from '../files/confinement.ts'
import type { SandboxPolicy } from './sandbox-policy.ts'

const PROGRAM_DIRECTORIES = ['bin', 'sbin', 'lib', 'lib32', 'lib64']
const CONFIG_FILES = ['alternatives', 'ld.so.cache', 'passwd', 'group', 'nsswitch.conf', 'hosts', 'localtime']

/** Excludes the rest of /usr and /etc, because /usr/src may contain applications and /etc contains host keys. */
const SYSTEM_PATHS = [
  ...PROGRAM_DIRECTORIES.map((name) => `/${name}`),
  ...[...PROGRAM_DIRECTORIES, 'libexec', 'share', 'include', 'local'].map((name) => `/usr/${name}`),
  ...CONFIG_FILES.map((name) => `/etc/${name}`),
]

export const SYSTEM_MOUNTS = [
  ...SYSTEM_PATHS.flatMap((path) => ['--ro-bind-try', path, path]),
  ...['--proc', '/proc', '--dev', '/dev', '--tmpfs', '/tmp'],
]

type Mount = { path: string; args: string[] }

/**
 * Returns bubblewrap's mount arguments for `policy`. `configuredPaths` are its workspace and read-only paths, in that
 * order, before symbolic links were resolved.
 */
export async function buildMountArguments(policy: SandboxPolicy, configuredPaths: string[]): Promise<string[]> {
  const { workspace, readOnlyPaths } = policy
  const mountedPaths = [workspace, ...readOnlyPaths]
  const isMounted = (path: string): boolean =>
    [...SYSTEM_PATHS, ...mountedPaths].some((directory) => containsPath(directory, path))
  const hidden = policy.hiddenPaths.filter(isMounted)
  const hiddenInWorkspace = hidden.filter((path) => containsPath(workspace, path))
  // A mount point cannot be renamed, so a command cannot move a hidden path and expose it to a concurrent command.
  const pinnedDirectories = [
    ...new Set(hiddenInWorkspace.flatMap((path) => listDirectoriesBetween(workspace, path))),
  ].filter((directory) => !hiddenInWorkspace.some((path) => containsPath(path, directory)))

  const mounts = [
    ...[workspace, ...pinnedDirectories].map((path) => createBindMount('--bind', path)),
    ...readOnlyPaths.map((path) => createBindMount('--ro-bind', path)),
    ...(await Promise.all(hidden.map(createMaskingMounts))).flat(),
  ]
  const symlinkArguments = configuredPaths.flatMap((configuredPath, index) =>
    isMounted(configuredPath) ? [] : ['--symlink', mountedPaths[index] ?? configuredPath, configuredPath],
  )
  // A mount shadows earlier mounts below its path, so parent directories are mounted first.
  return [...mounts.sort((a, b) => a.path.length - b.path.length).flatMap(({ args }) => args), ...symlinkArguments]
}

function createBindMount(flag: string, path: string): Mount {
  return { path, args: [flag, path, path] }
}

async function createMaskingMounts(path: string): Promise<Mount[]> {
  const stats = await lstat(path).catch(ignoreMissingPath)
  if (!stats) return []
  return [{ path, args: stats.isDirectory() ? ['--tmpfs', path] : ['--ro-bind', '/dev/null', path] }]
}

function listDirectoriesBetween(outer: string, inner: string): string[] {
  const parent = dirname(inner)
  return parent !== outer && containsPath(outer, parent) ? [parent, ...listDirectoriesBetween(outer, parent)] : []
}
