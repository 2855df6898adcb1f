import { execFile } from 'node:child_process'
import { existsSync } from 'node:fs'
import { chmod, mkdir, mkdtemp, rename, rm, writeFile } from 'node:fs/promises'
import { basename, dirname, join } from 'node:path'
import { promisify } from 'node:util'
import { getErrorMessage } from '../../common/util/errors.ts'
import { buildChildEnvironment } from '../../platform/processes/spawn-tree.ts'
import { withLock } from './lock.ts'

export const CLI_VERSION = '1.7.0'

const INSTALL_TIMEOUT_MS = 15 * 60_000
const CONDA_SETTINGS = /^(CONDA|MAMBA|XDG_|SSL_)|_(PROXY|CA_BUNDLE)$/i

export interface BinarySource {
  name: string
  /** Downloads the executable into the empty `directory` and returns its path. */
  fetchInto(directory: string): Promise<string>
}

/** Installs atomically: the executable is renamed to `target` only after `--version` succeeds. */
export async function installBinary(source: BinarySource, target: string): Promise<void> {
  const staging = join(dirname(target), 'staging')
  await mkdir(dirname(target), { recursive: true })
  await withLock(target, async () => {
    if (existsSync(target)) return
    process.stderr.write(`Installing the Temporal CLI ${CLI_VERSION} from ${source.name} to ${target} (once)...\n`)
    await mkdir(staging, { recursive: true })
    try {
      const program = await source.fetchInto(await mkdtemp(join(staging, 'attempt-')))
      await chmod(program, 0o755)
      await runProgram(program, ['--version'])
      await rename(program, target)
    } finally {
      // Also removes the files of interrupted installs.
      await rm(staging, { recursive: true, force: true, maxRetries: 3 })
    }
  })
}

export function createCondaSource(micromamba: string): BinarySource {
  return {
    name: 'conda-forge',
    async fetchInto(directory) {
      const prefix = join(directory, 'env')
      const channel = ['--override-channels', '--channel', 'conda-forge']
      const spec = `temporalio-cli=${CLI_VERSION}`
      await runProgram(micromamba, ['create', '--yes', '--quiet', '--prefix', prefix, ...channel, spec], CONDA_SETTINGS)
      const program = ['bin/temporal', 'bin/temporal.exe', 'Library/bin/temporal.exe']
        .map((path) => join(prefix, path))
        .find(existsSync)
      if (!program) throw new Error(`${spec} contains no temporal executable`)
      return program
    },
  }
}

export function createDownloadSource(serviceUrl = 'https://temporal.download'): BinarySource {
  return {
    name: serviceUrl,
    async fetchInto(directory) {
      const query = new URLSearchParams({
        arch: process.arch === 'x64' ? 'amd64' : process.arch,
        platform: process.platform === 'win32' ? 'windows' : process.platform,
        format: 'tar.gz',
      })
      const listing = await downloadFile(`${serviceUrl}/cli/v${CLI_VERSION}?${query}`)
      const { archiveUrl, fileToExtract }: { archiveUrl: string; fileToExtract: string } = JSON.parse(`${listing}`)
      const archive = join(directory, 'cli.tar.gz')
      const member = basename(fileToExtract)
      await writeFile(archive, await downloadFile(archiveUrl))
      await runProgram('tar', ['-xzf', archive, '-C', directory, '--', member])
      return join(directory, member)
    },
  }
}

async function downloadFile(url: string): Promise<Buffer> {
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(INSTALL_TIMEOUT_MS) })
    if (!response.ok) throw new Error(`HTTP ${response.status}`)
    return Buffer.from(await response.arrayBuffer())
  } catch (error) {
    // Node's message is only "fetch failed"; the reason is in the cause.
    throw new Error(`${url}: ${getErrorMessage((error as Error).cause ?? error)}`)
  }
}

async function runProgram(program: string, args: string[], extraVariables?: RegExp): Promise<void> {
  await promisify(execFile)(program, args, { env: buildChildEnvironment(extraVariables), timeout: INSTALL_TIMEOUT_MS })
}
