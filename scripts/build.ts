// Compiles the source and the viewer's page, then bundles the workflow so that no worker has to run webpack when it starts.
import { spawnSync } from 'node:child_process'
import { appendFileSync, chmodSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { bundleWorkflowCode, DefaultLogger } from '@temporalio/worker'
import * as esbuild from 'esbuild'

const root = join(import.meta.dirname, '..')
const PAGE_DIRECTORY = 'viewer/page'

/** The SDK requires a source map and parses it at every start, but this bundle records no stack traces to map. */
function withEmptySourceMap(code: string): string {
  const map = { version: 3, file: 'workflow-bundle.js', sources: [], names: [], mappings: '' }
  return code.slice(0, code.lastIndexOf('base64,') + 'base64,'.length) + btoa(JSON.stringify(map))
}

function compileProject(project: string): void {
  const tsc = join(root, 'node_modules/typescript/bin/tsc')
  process.exitCode ||= spawnSync(process.execPath, [tsc, '-p', project], { cwd: root, stdio: 'inherit' }).status ?? 1
}

/** Returns the license texts of the packages in `inputs`, which must be distributed with every copy of the bundle. */
function buildLicenseNotices(inputs: object): string {
  const packageDirectories = new Set(
    Object.keys(inputs).flatMap((path) => /.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []),
  )
  const notices = [...packageDirectories].map((directory) => {
    const file = readdirSync(join(root, directory)).find((name) => /^LICENSE/i.test(name))
    if (!file) throw new Error(`The bundled package ${directory} has no LICENSE file.`)
    return `${directory.split('node_modules/').at(-1)}\n${readFileSync(join(root, directory, file), 'utf8')}`
  })
  return notices.length > 0 ? `/*\n${notices.join('\n')}*/\n` : ''
}

async function bundlePage(): Promise<void> {
  const { metafile } = await esbuild.build({
    absWorkingDir: root,
    entryPoints: ['offline.tsx', 'live.tsx', 'style.css'].map((name) => `${PAGE_DIRECTORY}/${name}`),
    outdir: 'dist/viewer/assets',
    bundle: true,
    minify: true,
    metafile: true,
    legalComments: 'none',
    target: 'es2023',
  })
  for (const [path, { inputs }] of Object.entries(metafile.outputs))
    appendFileSync(join(root, path), buildLicenseNotices(inputs))
}

async function build(): Promise<void> {
  compileProject('.')
  compileProject(PAGE_DIRECTORY)
  await bundlePage()

  const entry = join(root, 'dist/workflows/bundle-entry.js')
  // The workflow's modules hold no state, so all runs share one copy instead of each evaluating its own.
  const { code } = await bundleWorkflowCode({
    workflowsPath: entry,
    preloadModules: [entry],
    logger: new DefaultLogger('WARN'),
  })
  writeFileSync(join(root, 'dist/workflow-bundle.js'), withEmptySourceMap(code))
  chmodSync(join(root, 'dist/cli/main.js'), 0o755)
}

await build()
