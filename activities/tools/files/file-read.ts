import { z } from 'zod'
import { defineFileTool, pathSchema } from './define-file-tool.ts'
import { offsetSchema, paginate } from './page.ts'
import { readTextChunks, type TextFile, withTextFile } from './text-file.ts'

const MAX_LINE_CHARS = 20_000

export const fileRead = defineFileTool({
  name: 'file_read',
  description: 'Read a text file. Each line comes after its number and a tab, which are not part of the file.',
  inputSchema: z.object({
    path: pathSchema,
    offset: offsetSchema.describe('The first line to show, counted from 1.'),
    limit: z.int().min(1).default(2000).describe('The most lines to show.'),
    column: offsetSchema.describe('The first character to show of each line. Only for lines too long to show whole.'),
  }),
  readOnly: true,
  run: ({ path }, { offset, limit, column }, { abortSignal }) =>
    withTextFile(path, (file) => {
      const lines = readNumberedLines(readNormalizedChunks(file, abortSignal), column)
      return paginate(lines, { offset, limit, noun: 'lines', emptyMessage: '[The file is empty.]' })
    }),
})

/** Yields the text of `file` with the byte order mark removed and CRLF converted to LF. */
async function* readNormalizedChunks(file: TextFile, signal: AbortSignal): AsyncGenerator<string> {
  let isFirstChunk = true
  let pendingCarriageReturn = ''
  for await (const chunk of readTextChunks(file, signal)) {
    const text: string = pendingCarriageReturn + (isFirstChunk ? chunk.replace(/^\uFEFF/, '') : chunk)
    isFirstChunk = false
    // A CRLF may span two chunks.
    pendingCarriageReturn = text.endsWith('\r') ? '\r' : ''
    yield text.slice(0, text.length - pendingCarriageReturn.length).replaceAll('\r\n', '\n')
  }
  yield pendingCarriageReturn
}

/** Buffers only `MAX_LINE_CHARS` characters of a line, from `column`, so memory is bounded for long lines. */
async function* readNumberedLines(chunks: AsyncIterable<string>, column: number): AsyncGenerator<string> {
  const start = column - 1
  const end = start + MAX_LINE_CHARS
  let lineNumber = 1
  let length = 0
  let visible = ''

  function finishLine(): string {
    const row = `${lineNumber++}\t${length > end ? truncateLine(visible, column, length) : visible}`
    length = 0
    visible = ''
    return row
  }

  for await (const chunk of chunks) {
    for (const [index, segment] of chunk.split('\n').entries()) {
      if (index > 0) yield finishLine()
      visible += segment.substring(start - length, end - length)
      length += segment.length
    }
  }
  if (length > 0) yield finishLine()
}

function truncateLine(visible: string, column: number, length: number): string {
  const wellFormed = visible.replace(/\p{Surrogate}$/u, '')
  return `${wellFormed}[This line has ${length} characters. Read on with column ${column + wellFormed.length}.]`
}
