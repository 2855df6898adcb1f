import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { basename, dirname, join, resolve } from 'node:path'
import { createFileError, createUsageError } from '../errors.ts'
import { MANIFEST, PACKAGE_ROOT, packOwnPackage, type Tarball } from './package.ts'

const TEMPLATES_DIRECTORY = join(PACKAGE_ROOT, 'templates')
const IGNORED_ENTRIES = ['.git', '.DS_Store']

interface ProjectOptions {
  directory: string
  template: string
  provider: string
  /** The tarball or git URL to install Fermata from. Defaults to a copy of this package. */
  source?: string
}

export function assertEmptyDirectory(directory: string): void {
  let entries: string[]
  try {
    entries = readdirSync(directory)
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return
    throw createFileError('write', directory, error)
  }
  if (entries.some((entry) => !IGNORED_ENTRIES.includes(entry))) {
    throw createUsageError(`${directory} is not empty. Name a new or empty directory.`)
  }
}

export function writeProject({ directory, template, provider, source }: ProjectOptions): void {
  const fermata = source === undefined ? packOwnPackage() : resolvePackageSource(source)
  const dependency = typeof fermata === 'string' ? fermata : `file:vendor/${fermata.name}`

  function writeProjectFile(path: string, content: string | Buffer, mode?: number): void {
    mkdirSync(dirname(join(directory, path)), { recursive: true })
    writeFileSync(join(directory, path), content, { flag: 'wx', mode })
  }

  try {
    writeProjectFile('package.json', `${JSON.stringify(buildManifest(directory, dependency), null, 2)}\n`)
    if (typeof fermata !== 'string') writeProjectFile(`vendor/${fermata.name}`, fermata.bytes)
    // Stored under other names, because npm omits `.gitignore` from a package and git ignores `.env`.
    writeProjectFile('.gitignore', readFileSync(join(TEMPLATES_DIRECTORY, 'dotfiles/gitignore')))
    writeProjectFile('.env', readFileSync(join(TEMPLATES_DIRECTORY, `dotfiles/env-${provider}`)), 0o600)
    for (const layer of ['shared', template]) cpSync(join(TEMPLATES_DIRECTORY, layer), directory, { recursive: true })
  } catch (error) {
    throw createFileError('write', directory, error)
  }
}

/** A tarball is copied into the project, to keep the project relocatable. */
function resolvePackageSource(source: string): Tarball | string {
  if (/^(git(\+\w+)?|github|gitlab|bitbucket|https):/.test(source) && !existsSync(source)) return source
  if (!/\.(tgz|tar\.gz)$/.test(source)) {
    throw createUsageError('--package takes the path of a .tgz file, or a git URL such as git+https://HOST/PATH.git.')
  }
  try {
    return { name: `${MANIFEST.name}.tgz`, bytes: readFileSync(source) }
  } catch (error) {
    throw createFileError('read', source, error)
  }
}

function buildManifest(directory: string, fermata: string): object {
  const words =
    basename(resolve(directory))
      .toLowerCase()
      .match(/[a-z0-9]+/g) ?? []
  const name = words.join('-').slice(0, 100)
  return {
    // A project named like its dependency would import itself.
    name: name && name !== MANIFEST.name ? name : 'my-team',
    private: true,
    type: 'module',
    engines: MANIFEST.engines,
    scripts: {
      demo: 'node demo.ts',
      start: 'fermata run --team team.ts --goal-file goal.md --mode team --dashboard --include-content',
      doctor: 'fermata doctor --team team.ts',
      test: 'node --experimental-vm-modules --disable-warning=ExperimentalWarning node_modules/jest/bin/jest.js',
    },
    dependencies: { [MANIFEST.name]: fermata, zod: MANIFEST.dependencies.zod },
    devDependencies: { jest: MANIFEST.devDependencies.jest },
    jest: {
      testTimeout: 60_000,
      testPathIgnorePatterns: ['/node_modules/', '<rootDir>/input/'],
      // With no transform, jest strips types as Node does.
      transform: {},
      extensionsToTreatAsEsm: ['.ts'],
    },
  }
}
