import * as fs from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { FILE_TOOLS } from '../../../../dist/activities/tools/files'
import { applyTextFormat } from '../../../../dist/activities/tools/files/text-format'
import { useWorkspace } from '../../../support/tools'

const space = useWorkspace()
const findTool = (name: string) => FILE_TOOLS.find((tool) => tool.name === name)
const callTool = (name: string, input: object) => space.call(findTool(name), input)
const readBytes = (path: string) => fs.readFileSync(join(space.cwd, path))
const toCrlf = (text: string) => text.replaceAll('\n', '\r\n')

const ENCODERS: Record<string, (text: string) => Buffer> = {
  'UTF-8': (text) => Buffer.from(text),
  'UTF-8 with a BOM and CRLF': (text) => Buffer.from(`\uFEFF${toCrlf(text)}`),
  'UTF-8 with CR': (text) => Buffer.from(text.replaceAll('\n', '\r')),
  'UTF-16LE with CRLF': (text) => Buffer.from(`\uFEFF${toCrlf(text)}`, 'utf16le'),
  'UTF-16BE': (text) => Buffer.from(`\uFEFF${text}`, 'utf16le').swap16(),
}

test.each(Object.entries(ENCODERS))('file_write and file_edit keep the format of %s', async (_, encode) => {
  space.put('a', encode('café\n🎵\n'))
  for (const content of ['thé\n🎵\n', 'thé\r\n🎵\r\n', '\uFEFFthé\n🎵\n']) {
    await callTool('file_write', { path: 'a', content })
    expect(readBytes('a')).toEqual(encode('thé\n🎵\n'))
  }
  await callTool('file_edit', { path: 'a', old_string: 'thé', new_string: 'one\ntwo' })
  expect(readBytes('a')).toEqual(encode('one\ntwo\n🎵\n'))
})

test('file_write keeps the ending of each unchanged line in a file with mixed endings', async () => {
  space.put('a', 'a\r\nb\nc\r\nd\r\n')
  await callTool('file_write', { path: 'a', content: 'a\nb\nnew\nd\n' })
  expect(space.read('a')).toBe('a\r\nb\nnew\r\nd\r\n')
})

test('file_write keeps the format of a file that is too large to edit', async () => {
  space.put('a', `\uFEFF${`${'x'.repeat(1000)}\r\n`.repeat(9000)}`)
  await callTool('file_write', { path: 'a', content: 'short\n' })
  expect(space.read('a')).toBe('\uFEFFshort\r\n')
})

test('applying a format is idempotent and changes only line endings', () => {
  const text = fc.string({ unit: fc.constantFrom('a', 'b', '\n', '\r\n'), maxLength: 16 })
  const toLf = (value: string) => value.replaceAll('\r\n', '\n')
  fc.assert(
    fc.property(text, text, (content, original) => {
      const written = applyTextFormat(content, original)
      expect(toLf(written)).toBe(toLf(content))
      expect(applyTextFormat(content, written)).toBe(written)
      expect(applyTextFormat(toLf(original), original)).toBe(original)
    }),
    { seed: 1, numRuns: 500 },
  )
})

test.each([
  ['Latin-1', Buffer.from('café price\n', 'latin1')],
  ['UTF-8 with a late invalid byte', Buffer.concat([Buffer.from(`${'x'.repeat(70_000)}\nprice`), Buffer.of(0xff)])],
  ['UTF-16 with an unpaired surrogate', Buffer.from('\uFEFF\uD800 price\n', 'utf16le')],
])('%s is neither shown nor overwritten', async (_, bytes) => {
  space.put('a', bytes)
  const input = { path: 'a', pattern: 'price', content: 'x', old_string: 'price', new_string: 'x' }
  for (const name of ['file_read', 'grep', 'file_write', 'file_edit'])
    expect(await callTool(name, input)).toEqual({ isError: true, data: expect.stringContaining('is not valid utf-') })
  expect(await space.call(findTool('file_write'), input, {}, 'preview')).toMatch(/^This call would fail/)
  expect((await callTool('grep', { pattern: 'price' })).data).toMatch(/^a:\d:\[Line omitted[^\n]*]$/)
  expect(readBytes('a')).toEqual(bytes)
})

test('a replacement character that is in the file is shown', async () => {
  space.put('a', 'price \uFFFD\n')
  expect((await callTool('grep', { pattern: 'price' })).data).toBe('a:1:price \uFFFD')
  expect((await callTool('file_read', { path: 'a' })).data).toBe('1\tprice \uFFFD')
})

test('file_write reports that it replaced binary content', async () => {
  space.put('a', Buffer.of(0, 1, 2))
  expect((await callTool('file_write', { path: 'a', content: 'x' })).data).toMatch(/replaces 3 bytes.*is utf-8/)
})

test('no file tool opens a dotenv file other than a template', async () => {
  for (const path of ['.env', 'app/.env.production', '.env.example']) space.put(path, 'KEY=1\n')
  fs.symlinkSync('.env', join(space.cwd, 'link'))
  for (const path of ['.env', 'app/.env.production', 'link']) {
    const input = { path, pattern: 'KEY', content: 'x', old_string: 'KEY', new_string: 'x' }
    for (const name of ['file_read', 'grep', 'file_write', 'file_edit'])
      expect(await callTool(name, input)).toEqual({ isError: true, data: expect.stringContaining('dotenv file') })
  }
  expect((await callTool('grep', { pattern: 'KEY' })).data).toBe('.env.example:1:KEY=1')
})
