import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import fc from 'fast-check'
import type { ToolContext, ToolResult } from '../../../../activities/tools/define-tool'
import { FILE_TOOLS } from '../../../../activities/tools/files'

let root: string
let cwd: string
let dataDir: string

beforeEach(() => {
  root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'fermata-files-')))
  cwd = join(root, 'work')
  dataDir = join(cwd, 'state', 'runs [1] {a,b}* ')
})
afterEach(() => fs.rmSync(root, { recursive: true }))

async function callTool(name: string, input: object, overrides: Partial<ToolContext> = {}): Promise<ToolResult> {
  const tool = FILE_TOOLS.find((candidate) => candidate.name === name)!
  const ids = { runId: 'run', teamName: 'team', agentName: 'agent', toolCallId: 'call', idempotencyKey: 'key' }
  const context = { ...ids, cwd, dataDir, abortSignal: new AbortController().signal, ...overrides }
  return (await tool.execute(tool.inputSchema.parse(input), context)) as ToolResult
}

async function getOutput(...args: Parameters<typeof callTool>): Promise<string> {
  const result = await callTool(...args)
  expect(result).toEqual({ data: expect.any(String) })
  return result.data
}

function writeFiles(files: Record<string, string | Buffer>): void {
  for (const [path, content] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(cwd, path)), { recursive: true })
    fs.writeFileSync(join(cwd, path), content)
  }
}

const readBytes = (path: string) => fs.readFileSync(join(cwd, path))
const readText = (path: string) => readBytes(path).toString()
const matchError = (expectedMessage: RegExp) => ({ isError: true, data: expect.stringMatching(expectedMessage) })
const editFile = (path: string, old_string: string, new_string: string, replace_all = false) =>
  callTool('file_edit', { path, old_string, new_string, replace_all })

function callEveryTool(path: string): Promise<ToolResult[]> {
  const input = { path, pattern: 'secret', content: 'changed', old_string: 'secret', new_string: 'changed' }
  return Promise.all(FILE_TOOLS.map((tool) => callTool(tool.name, input)))
}

const toCrlf = (text: string) => text.replaceAll('\n', '\r\n')
const FILE_ENCODERS: Record<string, (text: string) => Buffer> = {
  'UTF-8': (text) => Buffer.from(text),
  'UTF-8 with a BOM': (text) => Buffer.from(`\uFEFF${text}`),
  CRLF: (text) => Buffer.from(toCrlf(text)),
  'UTF-16LE with CRLF': (text) => Buffer.from(`\uFEFF${toCrlf(text)}`, 'utf16le'),
  'UTF-16BE': (text) => Buffer.from(`\uFEFF${text}`, 'utf16le').swap16(),
}

test('each tool declares whether it is idempotent and consequential', () => {
  const listToolsWithFlag = (flag: 'readOnly' | 'idempotent' | 'consequential') =>
    FILE_TOOLS.filter((tool) => tool[flag]).map((tool) => tool.name)
  expect(listToolsWithFlag('readOnly')).toEqual(['file_read', 'grep', 'glob'])
  expect(listToolsWithFlag('idempotent')).toEqual(['file_write'])
  expect(listToolsWithFlag('consequential')).toEqual(['file_write', 'file_edit'])
})

test.each(Object.entries(FILE_ENCODERS))('a file saved as %s reads and searches like any other', async (_, save) => {
  writeFiles({ 'a.txt': save('één\n\ntwo 🎵\n') })
  expect(await getOutput('file_read', { path: 'a.txt' })).toBe('1\téén\n2\t\n3\ttwo 🎵')
  for (const path of ['.', 'a.txt'])
    expect(await getOutput('grep', { path, pattern: '^één$|🎵$' })).toBe('a.txt:1:één\na.txt:3:two 🎵')
})

describe('file_read', () => {
  test('paginates by line within the bounds of the file', async () => {
    writeFiles({ a: 'one\ntwo\nthree', empty: '' })
    expect(await getOutput('file_read', { path: join(cwd, 'a'), offset: 2, limit: 1 })).toBe(
      '2\ttwo\n[More lines follow. Call again with offset 3.]',
    )
    expect(await getOutput('file_read', { path: 'a', offset: 3, limit: 1 })).toBe('3\tthree')
    expect(await callTool('file_read', { path: 'a', offset: 4 })).toEqual(matchError(/there are 3/))
    expect(await getOutput('file_read', { path: 'empty' })).toMatch(/empty/)
  })

  test('reads one bounded page of a file too large for memory', async () => {
    writeFiles({ huge: `${'x'.repeat(99)}\n`.repeat(2000) })
    fs.truncateSync(join(cwd, 'huge'), 8 * 2 ** 30)
    const text = await getOutput('file_read', { path: 'huge', limit: 1e9 })
    expect(text.length).toBeLessThan(31_000)
    expect(text).toMatch(/Call again with offset \d+/)
    expect(await editFile('huge', 'x', 'y')).toEqual(matchError(/too large/))
  })

  test('paginates a very long line without splitting a character or a CRLF', async () => {
    const line = `abc${'🎵'.repeat(16_383)}`
    expect(Buffer.byteLength(line)).toBe(64 * 1024 - 1)
    writeFiles({ a: `${line}\r\n` })
    const [, head, column] = /^1\t(.*)\[.*column (\d+)/.exec(await getOutput('file_read', { path: 'a' }))!
    const tail = await getOutput('file_read', { path: 'a', column: Number(column) })
    expect(head).not.toMatch(/\p{Surrogate}/u)
    expect(head + tail.slice(2)).toBe(line)
  })

  test('suggests a remedy for a missing file or a directory', async () => {
    writeFiles({ 'directory/a': '' })
    expect(await callTool('file_read', { path: 'nope' })).toEqual(matchError(/"nope" does not exist. Use glob/))
    expect(await callTool('file_read', { path: 'directory' })).toEqual(matchError(/is a directory/))
    expect(await callTool('file_write', { path: 'directory/a/b', content: '' })).toEqual(
      matchError(/file as a directory/),
    )
  })
})

describe('file_write', () => {
  test('only a write creates the working directory', async () => {
    expect(await callTool('glob', {})).toEqual(matchError(/no files yet/))
    expect(await callTool('file_write', { path: '.', content: '' })).toEqual(matchError(/names a directory/))
    expect(await editFile('a', 'x', 'y')).toEqual(matchError(/does not exist/))
    expect(fs.existsSync(cwd)).toBe(false)
    await getOutput('file_write', { path: 'deep/er/a', content: 'é' })
    expect(readText('deep/er/a')).toBe('é')
  })

  test('replaces the file atomically, keeping its mode and links', async () => {
    writeFiles({ script: 'old' })
    fs.chmodSync(join(cwd, 'script'), 0o773)
    fs.symlinkSync('script', join(cwd, 'link'))
    const earlierReader = fs.openSync(join(cwd, 'script'), 'r')
    await getOutput('file_write', { path: 'link', content: 'new' })
    await editFile('link', 'new', 'newer')
    expect(fs.readFileSync(earlierReader, 'utf8')).toBe('old')
    fs.closeSync(earlierReader)
    expect(readText('script')).toBe('newer')
    expect(fs.statSync(join(cwd, 'script')).mode & 0o777).toBe(0o773)
    expect(fs.readdirSync(cwd).sort()).toEqual(['link', 'script'])
  })
})

describe('file_edit', () => {
  test('rejects a missing, repeated, overlapping or partial-character match', async () => {
    writeFiles({ a: 'x x aaa 🎵' })
    expect(await editFile('a', 'y', 'z')).toEqual(matchError(/does not contain/))
    expect(await editFile('a', 'x', 'z')).toEqual(matchError(/replace_all/))
    expect(await editFile('a', 'aa', 'z')).toEqual(matchError(/more than once/))
    expect(await editFile('a', '\uD83C', 'z')).toEqual(matchError(/corrupted/))
    expect(await editFile('a', 'x', '$&$1', true)).toEqual({ data: 'Replaced 2 matches in a.' })
    expect(readText('a')).toBe('$&$1 $&$1 aaa 🎵')
  })

  test('leaves the other lines of a file with mixed endings unchanged', async () => {
    writeFiles({ a: 'a\r\nb\nc\r\nd\r\ne\n' })
    await editFile('a', 'c\nd', 'C\nD')
    expect(readText('a')).toBe('a\r\nb\nC\r\nD\r\ne\n')
  })

  test('rejects bytes that it could not write back', async () => {
    const latin1 = Buffer.from('café x', 'latin1')
    writeFiles({ latin1 })
    expect(await editFile('latin1', 'x', 'y')).toEqual(matchError(/not valid utf-8/))
    expect(readBytes('latin1')).toEqual(latin1)
  })

  test('concurrent edits of one file all apply, through any path and after a failed one', async () => {
    writeFiles({ a: 'a b c d' })
    fs.symlinkSync('a', join(cwd, 'link'))
    await Promise.all([...'azbcd'].map((letter, n) => editFile(n % 2 ? 'link' : 'a', letter, letter.toUpperCase())))
    expect(readText('a')).toBe('A B C D')
  })

  test('any edit gives the bytes that saving the edited text would', async () => {
    const arbitraryText = (minLength: number) =>
      fc.string({ unit: fc.constantFrom('a', 'b', '\n', '$&', '.', 'é', '🎵'), minLength, maxLength: 6 })
    const format = fc.constantFrom(...Object.values(FILE_ENCODERS))
    const property = fc.asyncProperty(
      format,
      arbitraryText(0),
      arbitraryText(1),
      arbitraryText(0),
      arbitraryText(0),
      async (save, head, from, tail, to) => {
        const before = `${head}${from}${tail}\n`
        writeFiles({ a: save(before) })
        await editFile('a', from, to, true)
        expect(readBytes('a')).toEqual(save(before.split(from).join(to)))
      },
    )
    await fc.assert(property, { seed: 1, numRuns: 150 })
  })
})

describe('grep and glob', () => {
  test('list matching files in order, without links or generated directories', async () => {
    writeFiles({ 'b.ts': 'hit', '.env': 'hit', 'src/a.ts': 'hit', '.gitignore': '*', '.git/c.ts': 'hit' })
    writeFiles({ 'node_modules/d.ts': 'hit', 'src/dist/e.ts': 'hit' })
    fs.symlinkSync('b.ts', join(cwd, 'link.ts'))
    expect(await getOutput('glob', { pattern: '**' })).toBe('.env\n.gitignore\nb.ts\nsrc/a.ts')
    expect(await getOutput('glob', { pattern: '*.ts' })).toBe('b.ts\nsrc/a.ts')
    expect(await getOutput('glob', { pattern: './*.ts' })).toBe('b.ts')
    expect(await getOutput('glob', { path: 'node_modules' })).toBe('node_modules/d.ts')
    expect(await getOutput('glob', { pattern: 'node_modules/**/*.ts' })).toBe('node_modules/d.ts')
    expect(await getOutput('grep', { pattern: 'h.t', glob: 'src/**/*.ts' })).toBe('src/a.ts:1:hit')
    expect(await getOutput('grep', { pattern: '--files' })).toBe('No matches.')
    expect(await callTool('glob', { pattern: '../*' })).toEqual(matchError(/Put the directory in path/))
  })

  test('paginate their results and truncate long lines', async () => {
    writeFiles({ a: 'x1\nx2\nx3', b: 'y'.repeat(1e6), c: '' })
    expect(await getOutput('grep', { pattern: 'x', offset: 2, maxResults: 1 })).toMatch(/^a:2:x2\n.*offset 3/)
    expect(await getOutput('glob', { maxFiles: 2 })).toMatch(/^a\nb\n.*offset 3/)
    expect((await getOutput('grep', { pattern: 'y' })).length).toBeLessThan(600)
  })

  test('handle invalid patterns and those that would hang a backtracking engine', async () => {
    writeFiles({ ['a'.repeat(200)]: `${'a'.repeat(5000)}!` })
    expect(await callTool('grep', { pattern: '(' })).toEqual(matchError(/unclosed group/))
    expect(await callTool('glob', { pattern: '[' })).toEqual(matchError(/Correct the pattern/))
    expect(await getOutput('grep', { pattern: '^(a+)+$' })).toBe('No matches.')
    expect(await getOutput('glob', { pattern: `${'*a'.repeat(30)}b` })).toBe('No files match.')
  })
})

test('binary files are neither read nor searched', async () => {
  writeFiles({ image: 'hit\0\x01' })
  const results = [
    await callTool('file_read', { path: 'image' }),
    await callTool('grep', { path: 'image', pattern: 'hit' }),
    await editFile('image', 'hit', 'x'),
  ]
  for (const result of results) expect(result).toEqual(matchError(/binary/))
  expect(await getOutput('grep', { pattern: 'hit' })).toBe('No matches.')
})

test('a named pipe hangs no tool', async () => {
  writeFiles({ a: 'hit' })
  execFileSync('mkfifo', [join(cwd, 'pipe')])
  for (const result of await callEveryTool('pipe')) expect(result).toEqual(matchError(/pipe, socket or device/))
  expect(await getOutput('grep', { pattern: 'hit' })).toBe('a:1:hit')
})

test('a cancelled call changes nothing', async () => {
  writeFiles({ a: 'old' })
  const input = { path: 'a', pattern: 'old', content: 'new', old_string: 'old', new_string: 'new' }
  for (const { name } of FILE_TOOLS)
    await expect(callTool(name, input, { abortSignal: AbortSignal.abort() })).rejects.toMatchObject({
      name: 'AbortError',
    })
  expect(readText('a')).toBe('old')
})

describe('confinement', () => {
  const PROTECTED_PATHS = ['../work-other/file', 'state/runs [1] {a,b}* /file', 'sub/.fermata/file']
  const LINKS = {
    out: '../work-other',
    leak: '../work-other/file',
    dangling: '../work-other/new',
    data: 'state/runs [1] {a,b}* ',
    hidden: 'sub/.fermata',
    inside: 'sub',
    loop: 'loop',
    spiral: 'missing/../spiral',
  }

  beforeEach(() => {
    writeFiles({
      ...Object.fromEntries(PROTECTED_PATHS.map((path) => [path, 'secret!'])),
      'sub/file': 'open',
      '..dots': 'open',
    })
    for (const [name, target] of Object.entries(LINKS)) fs.symlinkSync(target, join(cwd, name))
  })

  test.each([
    ['../work-other/file', /outside/],
    ['out/new/deep', /outside/],
    ['leak', /outside/],
    ['dangling', /outside/],
    ['dangling/deep', /outside/],
    ['data/file', /data directory/],
    ['hidden/file', /data directory/],
    ['new/.Fermata/file', /data directory/],
    ['loop', /loop/],
    ['spiral', /loop/],
    ['a\0b', /NUL/],
  ])('every tool rejects %j', async (path, expectedMessage) => {
    for (const result of await callEveryTool(path)) expect(result).toEqual(matchError(expectedMessage))
  })

  test('no glob includes the data directories in a search', async () => {
    for (const glob of [undefined, '**', '**/.fermata/**', '.fermata', 'state/**']) {
      expect(await getOutput('grep', { pattern: 'secret', glob })).toBe('No matches.')
      expect(await getOutput('glob', { pattern: glob })).not.toMatch(/runs|fermata/)
    }
  })

  test('links within the working directory, or to it, are followed', async () => {
    expect(await getOutput('file_read', { path: 'inside/file' })).toBe('1\topen')
    expect(await getOutput('file_read', { path: '..dots' })).toBe('1\topen')
    expect(await getOutput('glob', {}, { cwd: join(cwd, 'inside') })).toBe('file')
  })

  test('a null working directory allows everything except the data directories', async () => {
    const found = await getOutput('grep', { path: root, pattern: 'secret' }, { cwd: null })
    expect(found).toBe(`${join(root, 'work-other/file')}:1:secret!`)
    expect(await callTool('file_read', { path: join(dataDir, 'file') }, { cwd: null })).toEqual(
      matchError(/data directory/),
    )
  })

  test('no path reads or changes anything outside the allowed directories', async () => {
    // At most one "..", so that even an escape stays inside this test's directory.
    const segment = fc.constantFrom(...Object.keys(LINKS), '..', '.', 'sub', 'work-other', '.fermata', 'file', 'new')
    const paths = fc
      .array(segment, { minLength: 1, maxLength: 4 })
      .filter((segments) => segments.filter((name) => name === '..').length < 2)
    const property = fc.asyncProperty(paths, fc.boolean(), async (segments, absolute) => {
      const results = await callEveryTool([...(absolute ? [cwd] : []), ...segments].join('/'))
      expect(JSON.stringify(results)).not.toContain('secret!')
      expect(fs.readdirSync(root).sort()).toEqual(['work', 'work-other'])
      for (const path of PROTECTED_PATHS) {
        expect(readText(path)).toBe('secret!')
        expect(fs.readdirSync(dirname(join(cwd, path)))).toEqual(['file'])
      }
    })
    await fc.assert(property, { seed: 1, numRuns: 200 })
  })
})
