import { existsSync, readFileSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { parseSync, printSync } from '@swc/core'

/** One top-level name of a `.d.ts` file. An overloaded function has several `nodes`. */
export interface Declaration {
  name: string
  path: string
  nodes: any[]
}

/** A name in another module. `specifier` is as written, so it is relative only for a module of this package. */
interface Reference {
  specifier: string
  name: string
}

interface DeclarationFile {
  declarations: Map<string, Declaration>
  imports: Map<string, Reference>
  /** A string is the name of a declaration or import of this file. */
  exports: Map<string, Reference | string>
  wildcardSpecifiers: string[]
}

/** For each type of AST node that refers to a declaration, the property that holds the name. */
const REFERENCE_PROPERTIES = {
  TsTypeReference: 'typeName',
  TsTypeQuery: 'exprName',
  TsExpressionWithTypeArguments: 'expression',
  ClassDeclaration: 'superClass',
  Computed: 'expression',
}

const parsedFiles = new Map<string, DeclarationFile>()

function parseFile(path: string): DeclarationFile {
  const file: DeclarationFile = {
    declarations: new Map(),
    imports: new Map(),
    exports: new Map(),
    wildcardSpecifiers: [],
  }
  for (const statement of parseSync(readFileSync(path, 'utf8'), { syntax: 'typescript' }).body as any[]) {
    const specifier = statement.source?.value
    if (statement.type === 'ImportDeclaration') {
      for (const { local, imported } of statement.specifiers)
        file.imports.set(local.value, { specifier, name: (imported ?? local).value })
    } else if (statement.type === 'ExportNamedDeclaration') {
      for (const { orig, exported } of statement.specifiers)
        file.exports.set((exported ?? orig).value, specifier ? { specifier, name: orig.value } : orig.value)
    } else if (statement.type === 'ExportAllDeclaration') {
      file.wildcardSpecifiers.push(specifier)
    } else {
      const node = statement.declaration ?? statement
      for (const { name, node: namedNode } of splitByName(node, path)) {
        file.declarations.getOrInsert(name, { name, path, nodes: [] }).nodes.push(namedNode)
        if (statement.type === 'ExportDeclaration') file.exports.set(name, name)
      }
    }
  }
  return file
}

function splitByName(node: any, path: string): { name: string; node: any }[] {
  if (node.type === 'VariableDeclaration')
    return node.declarations.map((each) => ({ name: each.id.value, node: { ...node, declarations: [each] } }))
  const name = (node.id ?? node.identifier)?.value
  if (!name) throw new Error(`${path} has a statement of the unsupported type ${node.type}.`)
  if (node.type !== 'ClassDeclaration') return [{ name, node }]
  return [{ name, node: { ...node, body: node.body.filter(isVisibleMember) } }]
}

/** A private constructor is part of the API, because it forbids `new`. */
function isVisibleMember(member: any): boolean {
  return member.type === 'Constructor' || (member.accessibility !== 'private' && member.type !== 'PrivateProperty')
}

function loadFile(path: string): DeclarationFile {
  return parsedFiles.getOrInsertComputed(path, parseFile)
}

function resolvePath(importerPath: string, specifier: string): string {
  const base = resolve(dirname(importerPath), specifier.replace(/\.[jt]s$/, ''))
  return existsSync(`${base}.d.ts`) ? `${base}.d.ts` : resolve(base, 'index.d.ts')
}

function resolveReference(importerPath: string, reference: Reference): Declaration | Reference {
  if (!reference.specifier.startsWith('.')) return reference
  return resolveExport(resolvePath(importerPath, reference.specifier), reference.name)
}

/** Returns undefined for a global or a type parameter. */
function resolveLocalName(path: string, name: string): Declaration | Reference | undefined {
  const { declarations, imports } = loadFile(path)
  const imported = imports.get(name)
  return imported ? resolveReference(path, imported) : declarations.get(name)
}

export function listExportNames(path: string): string[] {
  const { exports, wildcardSpecifiers } = loadFile(path)
  const reexported = wildcardSpecifiers.flatMap((specifier) => listExportNames(resolvePath(path, specifier)))
  return [...new Set([...exports.keys(), ...reexported])].sort()
}

export function resolveExport(path: string, name: string): Declaration | Reference {
  const { exports, wildcardSpecifiers } = loadFile(path)
  const target = exports.get(name)
  if (typeof target === 'string') return resolveLocalName(path, target)!
  if (target) return resolveReference(path, target)
  const specifier = wildcardSpecifiers.find((each) => listExportNames(resolvePath(path, each)).includes(name))
  if (!specifier) throw new Error(`${path} does not export "${name}".`)
  return resolveReference(path, { specifier, name })
}

/**
 * Returns the text of `declaration` without comments, private members or this package's import paths, and the
 * declarations of this package that it refers to.
 */
export function printDeclaration({ path, nodes }: Declaration): { text: string; dependencies: Declaration[] } {
  const dependencies: Declaration[] = []

  function resolveIdentifier(
    entityName: any,
    resolveName: (name: string) => Declaration | Reference | undefined,
  ): void {
    let identifier = entityName
    while (identifier.left ?? identifier.object) identifier = identifier.left ?? identifier.object
    const target = resolveName(identifier.value)
    if (!target) return
    if ('nodes' in target) dependencies.push(target)
    identifier.value = 'nodes' in target ? target.name : `import("${target.specifier}").${target.name}`
  }

  function normalizeNode(_key: string, node: any): any {
    if (node?.type === 'TsImportType' && node.argument.value.startsWith('.')) {
      const specifier = node.argument.value
      if (!node.qualifier) throw new Error(`${path} uses the whole module "${specifier}" as a type.`)
      resolveIdentifier(node.qualifier, (name) => resolveReference(path, { specifier, name }))
      return { type: 'TsTypeReference', span: node.span, typeName: node.qualifier, typeParams: node.typeArguments }
    }
    if (node?.type === 'TsTypeQuery' && node.exprName.type === 'TsTypeReference')
      return { ...node, exprName: node.exprName.typeName }
    const entityName = node?.[REFERENCE_PROPERTIES[node?.type]] ?? (node?.computed && node.key)
    if (entityName && ['Identifier', 'TsQualifiedName', 'MemberExpression'].includes(entityName.type))
      resolveIdentifier(entityName, (name) => resolveLocalName(path, name))
    return node
  }

  const body = JSON.parse(JSON.stringify(nodes), normalizeNode)
  const { code } = printSync({ type: 'Module', span: nodes[0].span, body } as any, { jsc: { target: 'esnext' } })
  return { text: code.replaceAll(/^declare /gm, '').trimEnd(), dependencies }
}
