import { createRequire } from 'node:module'
import { quote } from 'shlex'
import { containsPath } from '../files/confinement.ts'
import { buildBashArguments } from './local-executor.ts'
import type { SandboxPolicy } from './sandbox-policy.ts'

/**
 * The package's entry point is a process-wide singleton that starts network proxies. This module only generates a
 * command line. It is not public API, so package.json pins the exact version.
 */
const GENERATOR_MODULE = '@anthropic-ai/sandbox-runtime/dist/sandbox/macos-sandbox-utils.js'
const USER_DATA_PATHS = ['/Users', '/Volumes', '/private/tmp', '/private/var/tmp', '/private/var/folders']
const WRITABLE_DEVICES = ['/dev/null', '/dev/stdout', '/dev/stderr', '/dev/fd', '/dev/dtracehelper']

interface Generator {
  wrapCommandWithSandboxMacOS(parameters: {
    command: string
    commandId: string
    binShell: string
    needsNetworkRestriction: boolean
    readConfig: { denyOnly: []; literalDenyOnly: string[]; literalAllowWithinDeny: string[] }
    writeConfig: { allowOnly: []; denyWithinAllow: []; literalAllowOnly: string[]; literalDenyWithinAllow: string[] }
  }): string
}

/** Returns a command line that runs `commandLine` in `cwd` under a macOS Seatbelt profile, with no network. */
export function buildSeatbeltCommand(
  commandLine: string[],
  { workspace, readOnlyPaths, hiddenPaths }: SandboxPolicy,
  { cwd, temporaryDirectory }: { cwd: string; temporaryDirectory: string },
): string[] {
  const generator: Generator = createRequire(import.meta.url)(GENERATOR_MODULE)
  const readablePaths = [workspace, temporaryDirectory, ...readOnlyPaths]
  const workerPaths = [process.cwd()].filter(
    (directory) => directory !== '/' && !readablePaths.some((path) => containsPath(path, directory)),
  )
  const script = generator.wrapCommandWithSandboxMacOS({
    command: `cd ${quote(cwd)} && exec ${commandLine.map(quote).join(' ')}`,
    commandId: 'fermata',
    binShell: '/bin/sh',
    needsNetworkRestriction: true,
    readConfig: {
      denyOnly: [],
      literalDenyOnly: [...USER_DATA_PATHS, ...workerPaths, ...hiddenPaths],
      literalAllowWithinDeny: readablePaths,
    },
    writeConfig: {
      allowOnly: [],
      denyWithinAllow: [],
      literalAllowOnly: [workspace, temporaryDirectory, ...WRITABLE_DEVICES],
      literalDenyWithinAllow: hiddenPaths.filter((path) => containsPath(workspace, path)),
    },
  })
  return ['bash', ...buildBashArguments(`exec ${script}`)]
}
