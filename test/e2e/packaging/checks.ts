import * as fs from 'node:fs'
import { join } from 'node:path'
import { buildSync } from 'esbuild'
import { createWorker } from '../../../dist/worker'
import { scriptedModel } from '../../../dist/worker/testing'
import { SHARED_TEMPORAL } from '../../support/shared-server'
import { compileEntries, ENTRIES, type Project, ROOT, scratch } from './support'

const WORKER_ONLY_MODULES =
  /\.node$|@temporalio\/(worker|core-bridge)\/.*js$|\/openai\/|@anthropic-ai|agents\/dist\/(worker|activities)/
/** An ES module bundle needs these globals to include CommonJS packages. */
const COMMONJS_GLOBALS = `import { createRequire as __require } from 'node:module'
const require = __require(import.meta.url), __dirname = '.';`

/** Defines the tests for a project created by `fermata init`, however it was installed. Call `addApps` first. */
export function checkInstalled(project: Project): void {
  const { directory, run, runOnServer } = project

  test('every entry point exports the same names to require and to import', async () => {
    const found = JSON.parse((await run(['node', 'entries.mjs', ...ENTRIES])).stdout)
    for (const entry of ENTRIES) {
      expect([entry, found[entry].required]).not.toEqual([entry, []])
      expect(found[entry].imported).toEqual(found[entry].required)
    }
  })

  test('the schemas are in the package', async () => {
    const { stdout } = await run(['node', '-p', `require('fermata-agents/schemas/team.json').title`])
    expect(stdout).toBe('Fermata team file\n')
  })

  test('the types resolve from ES modules and CommonJS without optional packages', async () => {
    const options = { module: 'nodenext', typeRoots: [join(ROOT, 'node_modules/@types')] }
    const output = await compileEntries(project, join(ROOT, 'node_modules/.bin/tsc'), ['mts', 'cts'], options).catch(
      String,
    )
    // One declaration in Temporal's own worker.d.ts does not compile against @types/node 26.
    expect(output.match(/^.*error TS\d+.*$/gm)).toEqual([
      expect.stringMatching(/@temporalio\/worker\/lib\/worker\.d\.ts.*TS2344.*EventMap/),
    ])
  })

  test.each(['module', 'commonjs'])("an application's own worker, of type %s, runs a team", async (type) => {
    const { stdout } = await runOnServer(['node', `${type}/own-worker.js`])
    expect(JSON.parse(stdout)).toEqual(['Hello, you', 'Filed.'])
  })

  test('the client loads no worker, native code or model SDK', async () => {
    const script = `require('node:module').registerHooks({ load: (url, _, next) => (console.log(url), next(url)) })
      require('fermata-agents/client')`
    const loaded = (await run(['node', '-e', script])).stdout.split('\n')
    expect(loaded).toContainEqual(expect.stringContaining('@temporalio/client'))
    expect(loaded.filter((path) => WORKER_ONLY_MODULES.test(path))).toEqual([])
  })

  test.each(['cjs', 'esm'] as const)('a minified %s bundle of a backend starts a run', async (format) => {
    const outfile = join(fs.mkdtempSync(join(scratch, 'bundle-')), format === 'esm' ? 'backend.mjs' : 'backend.cjs')
    const { metafile, warnings } = buildSync({
      entryPoints: [join(directory, 'backend.mjs')],
      banner: { js: format === 'esm' ? COMMONJS_GLOBALS : '' },
      bundle: true,
      minify: true,
      metafile: true,
      platform: 'node',
      format,
      outfile,
    })
    expect([warnings, Object.keys(metafile.inputs).filter((path) => WORKER_ONLY_MODULES.test(path))]).toEqual([[], []])

    const teams = [{ name: 'desk', agents: [{ name: 'clerk', adapter: scriptedModel(['Filed.']) }] }]
    const worker = await createWorker({ teams, temporal: { ...SHARED_TEMPORAL, taskQueue: 'backend' } })
    const { stdout } = await runOnServer(['node', outfile, 'backend']).finally(() => worker.close())
    expect(stdout).toBe('Filed.\n')
  })

  test('jest runs two files with the test kit and exits without leaving a server', async () => {
    fs.copyFileSync(join(directory, 'team.test.ts'), join(directory, 'again.test.ts'))
    const TMPDIR = fs.mkdtempSync(join(scratch, 'jest-'))
    const { stderr } = await run(['npm', 'test', '--', '--detectOpenHandles'], { TMPDIR })
    expect(stderr).toMatch(/Tests: +2 passed, 2 total/)
    expect(stderr).not.toMatch(/open handle|did not exit|force exit/)
    expect((await run(['ps', '-A', '-ww', '-o', 'args'])).stdout).not.toContain(TMPDIR)
  })

  test('jest reports how to fix an invalid server path', async () => {
    const outcome = run(['npm', 'test', '--', 'team.test.ts'], { TEMPORAL_CLI: join(directory, 'no-temporal') })
    await expect(outcome).rejects.toThrow(/TEMPORAL_CLI is .*no-temporal.*Set it to the path/)
  })
}
