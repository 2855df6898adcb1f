// Every way to install the package. `npm run matrix` runs it: it is too slow for each commit.
import * as fs from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { checkInstalled } from './checks'
import { addApps, compileEntries, createProject, manifest, type Project, ROOT, scratch } from './support'

const SDK_VERSION = manifest.dependencies['@temporalio/worker']
const OLDER_SDK_VERSION = '1.27.0'
const listSdkPackages = (version: string) =>
  ['client', 'worker', 'workflow'].map((name) => `@temporalio/${name}@${version}`)

const scratchProject = createProject(scratch)
const SOURCES = {
  tarball: join(scratch, 'fermata.tgz'),
  // The last commit, without uncommitted changes.
  git: `git+${pathToFileURL(ROOT)}`,
}
const runInit = (directory: string, ...args: string[]) =>
  scratchProject.run(['node', join(ROOT, manifest.bin.fermata), 'init', directory, '--no-install', ...args])

beforeAll(async () => {
  await scratchProject.run(['node', join(ROOT, 'scripts/pack.ts'), SOURCES.tarball])
})

/** pnpm runs no script of a dependency unless it is allowed. A git dependency needs its own, which builds it. */
async function addWithPnpm({ directory, run }: Project, source: keyof typeof SOURCES, packages: string[]) {
  const commit = (await scratchProject.run(['git', '-C', ROOT, 'rev-parse', 'HEAD'])).stdout.trim()
  const allowBuilds = source === 'git' ? { [`${manifest.name}@${SOURCES.git}#${commit}`]: true } : {}
  fs.writeFileSync(join(directory, 'pnpm-workspace.yaml'), JSON.stringify({ strictDepBuilds: false, allowBuilds }))
  await run(['npm', 'exec', '--yes', '--', 'pnpm@12', 'add', ...packages])
}

const cases: [manager: 'npm' | 'pnpm', source: keyof typeof SOURCES][] = [
  ['npm', 'tarball'],
  ['npm', 'git'],
  ['pnpm', 'tarball'],
  ['pnpm', 'git'],
]

describe.each(cases)('%s, %s', (manager, source) => {
  const project = createProject(join(scratch, `${manager}-${source}`))

  beforeAll(async () => {
    await runInit(project.directory, '--package', SOURCES[source])
    if (manager === 'npm') await project.run(['npm', 'install', '--no-audit', ...listSdkPackages(SDK_VERSION)])
    else await addWithPnpm(project, source, listSdkPackages(SDK_VERSION))
    addApps(project)
  })

  afterAll(() => fs.rmSync(project.directory, { recursive: true, force: true }))

  test('the demo runs without warnings', async () => {
    const { stdout, stderr } = await project.run(['node', 'demo.ts'])
    expect([stdout, stderr]).toEqual([expect.stringContaining('Open the dashboard'), ''])
  })

  test('the command runs a team from a module', async () => {
    const args = ['run', '--team', 'scripted.ts', '--goal-file', 'goal.md', '--mode', 'team']
    await expect(project.run(['node_modules/.bin/fermata', ...args])).rejects.toThrow(/"code": "suspended"/)
  })

  checkInstalled(project)
})

describe('an application on an older SDK and TypeScript 5', () => {
  const project = createProject(join(scratch, 'older'))

  beforeAll(async () => {
    await runInit(project.directory)
    await project.run([
      'npm',
      'install',
      '--no-audit',
      'typescript@5',
      '@types/node@26',
      ...listSdkPackages(OLDER_SDK_VERSION),
    ])
    addApps(project)
  })

  test.each(['module', 'commonjs'])(
    'of type %s gets an immediate error that names the required version',
    async (type) => {
      const outcome = project.runOnServer(['node', `${type}/own-worker.js`])
      await expect(outcome).rejects.toThrow(`Set each of its @temporalio packages to exactly ${SDK_VERSION}`)
    },
  )

  test.each([
    ['commonjs', 'node10'],
    ['esnext', 'bundler'],
  ])('finds the types with module %s and resolution %s', async (module, moduleResolution) => {
    const options = { module, moduleResolution, esModuleInterop: true, skipLibCheck: true }
    expect(await compileEntries(project, 'node_modules/.bin/tsc', ['ts'], options)).toBe('')
  })
})

test('the package for npm create creates a project whose demo runs', async () => {
  const pack = ['npm', 'pack', '--silent', '--pack-destination', scratch]
  const tarball = (await scratchProject.run(pack, {}, join(ROOT, 'create-fermata-agents'))).stdout.trim()
  const create = ['npm', 'exec', '--yes', `--package=file:${tarball}`, '--', 'create-fermata-agents']
  const args = ['created', '--yes', '--template', 'security']
  const { stdout, stderr } = await scratchProject.run([...create, ...args])
  expect(JSON.parse(stdout)).toMatchObject({ folder: join(scratch, 'created'), template: 'security', ran: true })
  expect(stderr).toContain('orders.py:8')
})
