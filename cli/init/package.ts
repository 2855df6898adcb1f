import { type StdioOptions, spawnSync } from 'node:child_process'
import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { FermataError } from '../../common/util/errors.ts'

const require = createRequire(import.meta.url)

interface Manifest {
  name: string
  version: string
  files: string[]
  engines: { node: string }
  dependencies: Record<string, string>
  devDependencies: Record<string, string>
}

export interface Tarball {
  name: string
  bytes: Buffer
}

export const PACKAGE_ROOT = join(import.meta.dirname, '../../..')
export const MANIFEST: Manifest = require('../../../package.json')

/** Packs this installation into a tarball, so that a new project does not fetch the package name from a registry. */
export function packOwnPackage(): Tarball {
  // Pack a copy without `scripts`: npm would run `prepare`, which needs the source and rebuilds the files in use.
  const copyDirectory = mkdtempSync(join(tmpdir(), 'fermata-pack-'))
  try {
    for (const path of [...MANIFEST.files, 'README.md', 'LICENSE']) {
      if (existsSync(join(PACKAGE_ROOT, path)))
        cpSync(join(PACKAGE_ROOT, path), join(copyDirectory, path), { recursive: true })
    }
    writeFileSync(join(copyDirectory, 'package.json'), JSON.stringify({ ...MANIFEST, scripts: undefined }, null, 2))
    const args = ['pack', '--loglevel=error', '--pack-destination=.', '--dry-run=false']
    runNpm(
      args,
      copyDirectory,
      ['ignore', 'ignore', 2],
      'Nothing was written. Install npm, or give a tarball with --package.',
    )
    const name = `${MANIFEST.name}-${MANIFEST.version}.tgz`
    return { name, bytes: readFileSync(join(copyDirectory, name)) }
  } finally {
    rmSync(copyDirectory, { recursive: true, force: true })
  }
}

/** `args` must not contain user input, because npm is spawned through a shell on Windows. `advice` ends the error. */
export function runNpm(args: string[], cwd: string, stdio: StdioOptions, advice: string): void {
  const { status, signal, error } = spawnSync('npm', args, { cwd, stdio, shell: process.platform === 'win32' })
  if (status === 0) return
  const cause = error ? `could not start (${error.message})` : `exited with ${signal ?? `code ${status}`}`
  throw new FermataError('NPM_FAILED', `npm ${args[0]} ${cause}. ${advice}`, { kind: 'framework' })
}
