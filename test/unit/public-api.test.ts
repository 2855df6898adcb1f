// To accept a change to the API: UPDATE_API=1 npm run jest public-api
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import packageJson from '../../package.json'
import { type Declaration, listExportNames, printDeclaration, resolveExport } from '../support/declarations'

const ROOT_DIRECTORY = join(__dirname, '../..')
const SNAPSHOT_PATH = join(__dirname, '../api/public-api.txt')

/** Prints every declaration that is exported from `entryPaths` or reachable from one that is, sorted by name. */
function formatDeclarations(entryPaths: string[]): string {
  const exported = entryPaths.flatMap((path) => listExportNames(path).map((name) => resolveExport(path, name)))
  const declarations = new Set(exported.filter((target): target is Declaration => 'nodes' in target))
  const sections: string[] = []
  for (const declaration of declarations) {
    const { text, dependencies } = printDeclaration(declaration)
    for (const dependency of dependencies) declarations.add(dependency)
    sections.push(`## ${declaration.name}${exported.includes(declaration) ? '' : ' (not exported)'}\n${text}\n`)
  }
  return sections.sort().join('\n')
}

function formatEntryPoint(subpath: string, target: string | { types: string; default: string }): string {
  const heading = `# Entry point ${subpath}\n`
  if (typeof target === 'string') return `${heading}files ${target}\n`
  const typesPath = join(ROOT_DIRECTORY, target.types)
  const declaredNames = listExportNames(typesPath)
  const runtimeNames = Object.keys(require(join(ROOT_DIRECTORY, target.default)))
  const lines = [...new Set([...declaredNames, ...runtimeNames])].sort().map((name) => {
    if (!declaredNames.includes(name)) return `undeclared value ${name}\n`
    const resolved = resolveExport(typesPath, name)
    const origin = 'nodes' in resolved ? resolved.name : `import("${resolved.specifier}").${resolved.name}`
    return `${runtimeNames.includes(name) ? 'value' : 'type '} ${name}${origin === name ? '' : ` = ${origin}`}\n`
  })
  return heading + lines.join('')
}

test('the public API matches public-api.txt (to update it: UPDATE_API=1 npm run jest public-api)', () => {
  const entryPoints = Object.entries(packageJson.exports)
  const typesPaths = entryPoints.flatMap(([, target]) =>
    typeof target === 'string' ? [] : join(ROOT_DIRECTORY, target.types),
  )
  const snapshot = [
    ...entryPoints.map(([subpath, target]) => formatEntryPoint(subpath, target)),
    '# Declarations\n',
    formatDeclarations(typesPaths),
  ].join('\n')
  if (process.env.UPDATE_API) writeFileSync(SNAPSHOT_PATH, snapshot)
  expect(snapshot).toBe(readFileSync(SNAPSHOT_PATH, 'utf8'))
})

describe('the printed declarations', () => {
  function formatFiles(files: Record<string, string>): string {
    const directory = mkdtempSync(join(tmpdir(), 'fermata-api-'))
    try {
      for (const [name, content] of Object.entries(files)) {
        mkdirSync(dirname(join(directory, name)), { recursive: true })
        writeFileSync(join(directory, name), content)
      }
      return formatDeclarations([join(directory, 'index.d.ts')])
    } finally {
      rmSync(directory, { recursive: true })
    }
  }

  const SINGLE_FILE = `
    interface Options { limit: number }
    declare const DEFAULTS: Options
    declare class Base { close(): void }
    export declare class Client extends Base { run(options: Options): typeof DEFAULTS }`

  test('do not depend on files, import aliases, comments or private members', () => {
    const movedFiles = {
      'index.d.ts': "export * from './client'",
      'client/index.d.ts': `
        import { Base as Parent } from '../base'
        /** A comment. */
        export declare class Client extends Parent {
          private cache
          run(options: import('../base').Options): typeof import('../base').DEFAULTS
        }`,
      'base.d.ts': `
        export declare class Base { close(): void }
        export declare const DEFAULTS: Options
        export interface Options { limit: number }
        export interface Unreachable {}`,
    }
    expect(formatFiles(movedFiles)).toBe(formatFiles({ 'index.d.ts': SINGLE_FILE }))
  })

  test.each([
    ['a parameter type', 'limit: number', 'limit?: number'],
    ['a base class', 'close(): void', 'close(): Promise<void>'],
    ['the operand of typeof', 'DEFAULTS: Options', 'DEFAULTS: string'],
  ])('change with %s that is not exported', (_, before, after) => {
    const changed = formatFiles({ 'index.d.ts': SINGLE_FILE.replace(before, after) })
    expect(changed).not.toBe(formatFiles({ 'index.d.ts': SINGLE_FILE }))
  })
})
