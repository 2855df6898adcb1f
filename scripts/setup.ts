// Makes a fresh clone ready: installs the dependencies if they are missing or stale, and builds.
// With --tests, it also installs the system programs that the tests run. Jest installs the Temporal CLI itself.
import { execSync } from 'node:child_process'
import { existsSync, statSync } from 'node:fs'
import { delimiter, join } from 'node:path'

/** The Debian packages that provide each program. */
const TEST_PROGRAMS = {
  ...(!process.env.CHROMIUM && { chromium: 'chromium fonts-liberation' }),
  ...(process.platform === 'linux' && { bwrap: 'bubblewrap', ps: 'procps' }),
}

const root = join(import.meta.dirname, '..')
const getModifiedTime = (path: string) => statSync(join(root, path), { throwIfNoEntry: false })?.mtimeMs ?? 0
const isOnPath = (program: string) => process.env.PATH?.split(delimiter).some((path) => existsSync(join(path, program)))

/** Sends the command's output to standard error, to keep the job's own output clean. */
function runCommand(command: string): void {
  execSync(command, { cwd: root, stdio: ['ignore', 2, 2] })
}

/** Only warns if it fails, so that the tests which need none of the programs still run. */
function installTestPrograms(): void {
  const missing = Object.entries(TEST_PROGRAMS).filter(([program]) => !isOnPath(program))
  if (missing.length === 0) return
  const programs = missing.map(([program]) => program).join(', ')
  const packages = missing.map(([, names]) => names).join(' ')
  const aptGet = `${process.getuid?.() === 0 ? '' : 'sudo '}env DEBIAN_FRONTEND=noninteractive apt-get`
  try {
    if (!isOnPath('apt-get')) throw new Error('apt-get is not on PATH')
    console.error(`Installing ${packages} with apt-get, for the tests.`)
    runCommand(`${aptGet} update && ${aptGet} install --yes --no-install-recommends ${packages}`)
  } catch (error) {
    console.error(`Cannot install ${programs} (${error}). The tests that need them fail until they are on PATH.`)
  }
}

if (process.argv.includes('--tests')) installTestPrograms()
const isInstalled = getModifiedTime('node_modules/.package-lock.json') >= getModifiedTime('package-lock.json')
// `npm ci` builds through the prepare script.
runCommand(isInstalled ? 'npm run --silent build' : 'npm ci --include=dev')
