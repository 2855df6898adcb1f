import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { applyPatch } from 'diff'
import fc from 'fast-check'
import { fileEdit } from '../../../../activities/tools/files/file-edit'
import { fileWrite } from '../../../../activities/tools/files/file-write'
import { formatUnifiedDiff } from '../../../../activities/tools/files/unified-diff'
import { useWorkspace } from '../../../support/tools'

const space = useWorkspace()
const preview = (tool, input: object) => space.call(tool, input, {}, 'preview')
const apply = (text: string, diff: string) => applyPatch(text, diff, { autoConvertLineEndings: false })
const buildNumberedLines = (count: number, word: string) =>
  Array.from({ length: count }, (_, at) => `${word} ${at}`).join('\n')

test('a new file is previewed in full without being created', async () => {
  expect(await preview(fileWrite, { path: 'a/b', content: 'one\n' })).toBe(
    '--- /dev/null\n+++ a/b\n@@ -0,0 +1,1 @@\n+one\n',
  )
  expect(space.has('.')).toBe(false)
})

test('the preview of an edit matches its result', async () => {
  const before = `\uFEFF${buildNumberedLines(40, 'line')}`.replaceAll('\n', '\r\n')
  space.put('a', before)
  const input = { path: 'a', old_string: '9', new_string: 'nine\nmore', replace_all: true }
  const diff = await preview(fileEdit, input)
  expect(space.read('a')).toBe(before)
  await space.call(fileEdit, input)
  expect(apply(before, diff)).toBe(space.read('a'))
})

test('a diff transforms any text into any other', () => {
  const text = fc.string({ unit: fc.constantFrom('a\n', 'a\n', 'b\n', '\n', 'c', '\r\n'), maxLength: 12 })
  fc.assert(
    fc.property(text, text, text, text, (head, old, replacement, tail) => {
      fc.pre(old !== replacement)
      const [before, after] = [head + old + tail, head + replacement + tail]
      expect(apply(before, formatUnifiedDiff('a', before, after))).toBe(after)
    }),
    { numRuns: 500 },
  )
})

test('the diff of a large file is proportional to the change', () => {
  const [before, after] = [buildNumberedLines(100_000, 'old'), buildNumberedLines(100_000, 'new')]
  const small = formatUnifiedDiff('a', before, before.replace('old 50000', 'changed'))
  expect(small.split('\n').slice(2, 4)).toEqual(['@@ -49998,7 +49998,7 @@', ' old 49997'])
  const startedAt = Date.now()
  const rewrite = formatUnifiedDiff('a', before, after)
  expect(Date.now() - startedAt).toBeLessThan(5000)
  expect(apply(before, rewrite) === after).toBe(true)
})

test('a write preview describes changes that a diff cannot show', async () => {
  space.put('binary', Buffer.from([0, 1, 2]))
  space.put('wide', Buffer.from('\uFEFFa\n', 'utf16le'))
  space.put('same', 'a\n')
  const previewOverwrite = (path: string) => preview(fileWrite, { path, content: 'a\n' })
  expect(await previewOverwrite('binary')).toMatch(/^This replaces 3 bytes.*\n\+a\n$/s)
  expect(await previewOverwrite('wide')).toBe('The text would not change.\n')
  expect(await previewOverwrite('same')).toBe('The text would not change.\n')
})

test.each([
  ['text that is absent', fileEdit, 'a'],
  ['a missing file', fileEdit, 'gone'],
  ['a link that leads outside', fileEdit, 'link'],
  ['a link that leads outside', fileWrite, 'link'],
  ['a data directory', fileWrite, '.fermata/db'],
  ['a file used as a directory', fileWrite, 'a/b'],
  ['a directory', fileWrite, 'new/'],
])('the preview for %s returns the same error as the call', async (_, tool, path) => {
  space.put('a', 'text')
  space.put('../outside', 'secret')
  symlinkSync('../outside', join(space.cwd, 'link'))
  const input = { path, content: 'x', old_string: 'secret', new_string: 'x' }
  const shown = await preview(tool, input)
  expect(shown).toBe(`This call would fail and change nothing: ${(await space.call(tool, input)).data}`)
})
