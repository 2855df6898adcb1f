import { z } from 'zod'
import { createFileToolError } from './errors.ts'

const MAX_PAGE_CHARS = 30_000

export const offsetSchema = z.int().min(1).default(1)

interface PageRequest {
  /** The 1-based index of the first row. */
  offset: number
  limit: number
  /** The plural noun for the rows in messages, such as "lines". */
  noun: string
  emptyMessage: string
}

/** Returns one page of `rows`, followed by the next offset if more remain. Stops reading when the page is full. */
export async function paginate(rows: AsyncIterable<string>, request: PageRequest): Promise<string> {
  const { offset, limit, noun } = request
  const pageRows: string[] = []
  let charCount = 0
  let rowNumber = 0
  for await (const row of rows) {
    if (++rowNumber < offset) continue
    charCount += row.length + 1
    if (pageRows.length === limit || (charCount > MAX_PAGE_CHARS && pageRows.length > 0))
      return `${pageRows.join('\n')}\n[More ${noun} follow. Call again with offset ${rowNumber}.]`
    pageRows.push(row)
  }
  if (pageRows.length > 0) return pageRows.join('\n')
  if (offset === 1) return request.emptyMessage
  throw createFileToolError(`has no ${noun} at offset ${offset}: there are ${rowNumber}. Use a smaller offset.`)
}
