import { homedir } from 'node:os'
import { isAbsolute, join, resolve } from 'node:path'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import { findOnPath, getExecutableName, isExecutable } from '../../platform/processes/find-program.ts'
import { CLI_VERSION, createCondaSource, createDownloadSource, installBinary } from './install-binary.ts'

const HOW_TO_INSTALL =
  'Install the Temporal CLI (https://docs.temporal.io/cli#install, or `brew install temporal`), ' +
  'then put `temporal` on PATH or set TEMPORAL_CLI to its path.'

export interface BinaryOptions {
  /** The URL of a server that implements the API of Temporal's download service. */
  downloadUrl?: string
}

function getCachedBinaryPath(): string {
  return join(getCacheDirectory(), 'fermata', `temporal-${CLI_VERSION}`, getExecutableName('temporal'))
}

/** The same as `findTemporalBinary`, without installing. */
export async function findInstalledBinary(): Promise<string | undefined> {
  const configured = process.env.TEMPORAL_CLI
  return configured
    ? checkConfigured(configured)
    : (findOnPath('temporal') ?? [getCachedBinaryPath()].find(isExecutable))
}

/** Returns the absolute path of the Temporal CLI, installing it in the user's cache directory if it is not found. */
export async function findTemporalBinary(options: BinaryOptions = {}): Promise<string> {
  const found = await findInstalledBinary()
  if (found) return found

  const cached = getCachedBinaryPath()
  const micromamba = findOnPath('micromamba')
  const source = micromamba ? createCondaSource(micromamba) : createDownloadSource(options.downloadUrl)
  try {
    await installBinary(source, cached)
    return cached
  } catch (error) {
    throw new FermataError(
      'TEMPORAL_INSTALL_FAILED',
      `Could not install the Temporal CLI from ${source.name}: ${getErrorMessage(error).trim()}\n${HOW_TO_INSTALL}`,
      { kind: 'framework' },
    )
  }
}

function checkConfigured(configured: string): string {
  const found = [resolve(configured)].find(isExecutable) ?? findOnPath(configured)
  if (found) return found
  throw new FermataError(
    'TEMPORAL_CLI_NOT_FOUND',
    `TEMPORAL_CLI is "${configured}", which is not an executable file. ` +
      'Set it to the path of the `temporal` program, or unset it and Fermata will find or install one.',
  )
}

export function getCacheDirectory(): string {
  const { XDG_CACHE_HOME, LOCALAPPDATA } = process.env
  if (XDG_CACHE_HOME && isAbsolute(XDG_CACHE_HOME)) return XDG_CACHE_HOME
  if (process.platform === 'win32' && LOCALAPPDATA) return LOCALAPPDATA
  return join(homedir(), process.platform === 'darwin' ? 'Library/Caches' : '.cache')
}
