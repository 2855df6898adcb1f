import { diffArrays } from 'diff'

export const BOM = '\uFEFF'
/** Bounds the running time of the line diff. Above this edit distance, every line gets the most common line ending. */
const MAX_EDIT_LENGTH = 1000

/** Returns the most common line ending of `text`, or `undefined` if it has none. */
export function detectLineEnding(text: string): string | undefined {
  const lineFeedCount = text.split('\n').length - 1
  if (lineFeedCount === 0) return text.includes('\r') ? '\r' : undefined
  return (text.split('\r\n').length - 1) * 2 > lineFeedCount ? '\r\n' : '\n'
}

/** Gives `content` the byte order mark and line endings of `original`. An unchanged line keeps its own ending. */
export function applyTextFormat(content: string, original: string): string {
  if (original === '') return content
  const bom = original.startsWith(BOM) ? BOM : ''
  const body = content.replace(/^\uFEFF/, '')
  const lineEnding = detectLineEnding(original)
  if (lineEnding === undefined) return bom + body

  const convertEndings = (text: string): string => text.replace(/\r?\n/g, lineEnding)
  if (convertEndings(original) === original) return bom + convertEndings(body)

  const originalLines = splitLines(original.slice(bom.length))
  const normalizeLine = (line: string): string => line.replace(/\r\n$/, '\n')
  const changes = diffArrays(originalLines.map(normalizeLine), splitLines(body).map(normalizeLine), {
    maxEditLength: MAX_EDIT_LENGTH,
  })
  if (!changes) return bom + convertEndings(body)
  let result = bom
  let lineIndex = 0
  for (const { added, removed, value } of changes) {
    if (added) result += convertEndings(value.join(''))
    else if (!removed) result += originalLines.slice(lineIndex, lineIndex + value.length).join('')
    if (!added) lineIndex += value.length
  }
  return result
}

/** Splits `text` into lines, each including its line ending. */
export function splitLines(text: string): string[] {
  return text.match(/[^\n]*\n|[^\n]+/g) ?? []
}
