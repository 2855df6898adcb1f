import { readFile } from 'node:fs/promises'
import { createRequire } from 'node:module'
import { extname } from 'node:path'
import type { Awaitable } from '../../common/util/async.ts'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import { isRecord } from '../../common/util/fields.ts'
import { createFileError } from '../../common/util/file-error.ts'

const require = createRequire(import.meta.url)

export type Parsers = Record<string, (text: string, path: string) => unknown>

/** Parsers by file extension. Each loads its library on first use. */
export const DATA_PARSERS: Parsers = {
  '.json': parseJson,
  '.jsonc': parseJson,
  '.yaml': parseYaml,
  '.yml': parseYaml,
  '.toml': parseToml,
}

export function createInvalidFileError(message: string): FermataError {
  return new FermataError('INVALID_FILE', message)
}

/** Prefixes `path` to the message of any `FermataError` that `action` throws. */
export async function withFileContext<Result>(path: string, action: () => Awaitable<Result>): Promise<Result> {
  try {
    return await action()
  } catch (error) {
    if (!(error instanceof FermataError)) throw error
    throw new FermataError(error.code, `${path}: ${error.message}`, { kind: 'validation' })
  }
}

export async function readText(path: string): Promise<string> {
  const bytes = await readFile(path).catch((error) => {
    throw createFileError('read', path, error)
  })
  return decodeText(bytes, path)
}

export function decodeText(bytes: Uint8Array, source: string): string {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes)
  } catch {
    throw createInvalidFileError(`${source} is not UTF-8 text. Save it as UTF-8.`)
  }
}

/** Parses the file at `path`, and removes the top-level `$schema` key, which only editors use. */
export async function readData(path: string, parsers: Parsers = DATA_PARSERS): Promise<unknown> {
  const text = await readText(path)
  const parse = parsers[extname(path).toLowerCase()]
  if (!parse) throw createInvalidFileError(`${path}: its name must end in one of ${Object.keys(parsers).join(', ')}.`)
  if (!text.trim()) throw createInvalidFileError(`${path} is empty.`)
  const value = await withFileContext(path, () => parse(text.replace(/\r\n?/g, '\n'), path))
  if (!isRecord(value) || !('$schema' in value)) return value
  const { $schema: _, ...content } = value
  return content
}

/** Reports `line` and `column` but never the source text, which may contain a secret. */
function createSyntaxError(format: string, line: number, column: number, reason: string): Error {
  return createInvalidFileError(`it is not valid ${format} at line ${line}, column ${column}: ${reason}.`)
}

function parseJson(text: string): unknown {
  const { parse, printParseErrorCode, visit }: typeof import('jsonc-parser') = require('jsonc-parser')
  const options = { allowTrailingComma: true }
  const keysByDepth: Set<string>[] = []
  const visitor: Parameters<typeof visit>[1] = {
    onObjectBegin: () => void keysByDepth.push(new Set()),
    onObjectEnd: () => void keysByDepth.pop(),
    // Rejects duplicate keys. Otherwise the last value would overwrite the first, and could silently remove a gate.
    onObjectProperty(key, _offset, _length, line, column) {
      if (keysByDepth.at(-1)?.has(key)) throw createSyntaxError('JSON', line + 1, column + 1, `"${key}" appears twice`)
      keysByDepth.at(-1)?.add(key)
    },
    onError(code, _offset, _length, line, column) {
      const reason = printParseErrorCode(code).replace(/\B[A-Z]/g, ' $&')
      throw createSyntaxError('JSON', line + 1, column + 1, reason.toLowerCase())
    },
  }
  visit(text, visitor, options)
  return parse(text, [], options)
}

function parseYaml(text: string): unknown {
  const { LineCounter, parseDocument }: typeof import('yaml') = require('yaml')
  const lineCounter = new LineCounter()
  const document = parseDocument(text, { lineCounter, merge: true, prettyErrors: false })
  const [problem] = [...document.errors, ...document.warnings]
  if (problem) {
    const { line, col } = lineCounter.linePos(problem.pos[0])
    throw createSyntaxError(
      'YAML',
      line,
      col,
      problem.code === 'MULTIPLE_DOCS' ? 'a second document begins' : problem.message,
    )
  }
  try {
    return document.toJS()
  } catch (error) {
    throw createInvalidFileError(`it is not valid YAML: ${getErrorMessage(error)}.`)
  }
}

function parseToml(text: string): unknown {
  const { parse, TomlError }: typeof import('smol-toml') = require('smol-toml')
  try {
    return parse(text)
  } catch (error) {
    if (!(error instanceof TomlError)) throw error
    throw createSyntaxError('TOML', error.line, error.column, error.message.replace(/^[^:]*: |\n.*/gs, ''))
  }
}
