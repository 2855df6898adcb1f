import { execFile } from 'node:child_process'
import * as fs from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { TEMPORAL_VARIABLES, useNamespace } from '../../support/shared-server'

export const ROOT = join(__dirname, '../../..')
export const manifest = JSON.parse(fs.readFileSync(join(ROOT, 'package.json'), 'utf8'))
const INSTALL_MS = 600_000
export const scratch = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'fermata packaging-')))

jest.setTimeout(INSTALL_MS)

useNamespace()
afterAll(() => fs.rmSync(scratch, { recursive: true, force: true }))

export type Project = ReturnType<typeof createProject>

/** Runs programs in a directory. `run` rejects with the output of a program that fails. */
export function createProject(directory: string) {
  const inherited = Object.entries(process.env).filter(([name]) => !/^(JEST_|NODE_ENV$|npm_(?!config_))/.test(name))
  const env = {
    ...Object.fromEntries(inherited),
    npm_config_prefer_offline: 'true',
    // A developer's own Temporal profile must not apply.
    TEMPORAL_CONFIG_FILE: join(scratch, 'no-profile.toml'),
  }
  function run([program, ...args]: string[], variables = {}, cwd = directory) {
    return new Promise<{ stdout: string; stderr: string }>((resolve, reject) => {
      const options = { cwd, env: { ...env, ...variables }, timeout: INSTALL_MS }
      execFile(program!, args, options, (error, stdout, stderr) =>
        error ? reject(new Error(`${error.message}${stdout}`)) : resolve({ stdout, stderr }),
      )
    })
  }
  return { directory: directory, run, runOnServer: (command: string[]) => run(command, TEMPORAL_VARIABLES) }
}

export function addApps({ directory }: Project): void {
  fs.cpSync(join(__dirname, 'apps'), directory, { recursive: true })
}

export const ENTRIES = Object.keys(manifest.exports)
  .filter((path) => manifest.exports[path].types)
  .map((path) => manifest.name + path.slice(1))

/** Compiles a file that uses every entry point, once with each of `extensions`. */
export async function compileEntries(project: Project, tsc: string, extensions: string[], compilerOptions: object) {
  const source = `${ENTRIES.map((entry, index) => `export * as entry${index} from '${entry}'`).join('\n')}
import { defineTool } from 'fermata-agents'
import { z } from 'zod'
const inputSchema = z.object({ count: z.number() })
// @ts-expect-error The input's type comes from the schema, so it is not any.
defineTool({ name: 'a', description: 'A.', inputSchema, execute: ({ count }) => count.trim() })
`
  const files = extensions.map((extension) => `types.${extension}`)
  for (const file of files) fs.writeFileSync(join(project.directory, file), source)
  const options = { strict: true, noEmit: true, target: 'es2022', types: ['node'], ...compilerOptions }
  fs.writeFileSync(join(project.directory, 'tsconfig.json'), JSON.stringify({ files, compilerOptions: options }))
  return (await project.run([process.execPath, tsc, '--project', '.'])).stdout
}
