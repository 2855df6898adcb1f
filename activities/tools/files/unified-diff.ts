import { FILE_HEADERS_ONLY, formatPatch, type StructuredPatchHunk, structuredPatch } from 'diff'
import { splitLines } from './text-format.ts'

const CONTEXT_LINES = 3
/** A diff costs O(lines × edits). The limit is a step count instead of a timeout, so that output is deterministic. */
const MAX_STEPS = 20_000_000
const MAX_EDITS = 1000

/** `before` is `undefined` for a new file. Above `MAX_STEPS` or `MAX_EDITS`, the diff is complete but not minimal. */
export function formatUnifiedDiff(name: string, before: string | undefined, after: string): string {
  if (before === after) return 'The text would not change.\n'
  const [oldLines, newLines] = [splitLines(before ?? ''), splitLines(after)]
  const minLineCount = Math.min(oldLines.length, newLines.length)
  let commonPrefixLength = 0
  while (commonPrefixLength < minLineCount && oldLines[commonPrefixLength] === newLines[commonPrefixLength])
    commonPrefixLength++
  let commonSuffixLength = 0
  while (
    commonPrefixLength + commonSuffixLength < minLineCount &&
    oldLines.at(-1 - commonSuffixLength) === newLines.at(-1 - commonSuffixLength)
  )
    commonSuffixLength++

  const skippedLineCount = Math.max(0, commonPrefixLength - CONTEXT_LINES)
  const sliceChangedLines = (lines: string[]): string[] =>
    lines.slice(skippedLineCount, lines.length - commonSuffixLength + CONTEXT_LINES)
  const hunks = computeHunks(sliceChangedLines(oldLines), sliceChangedLines(newLines)).map((hunk) => ({
    ...hunk,
    oldStart: hunk.oldStart + skippedLineCount,
    newStart: hunk.newStart + skippedLineCount,
  }))
  const oldFileName = before === undefined ? '/dev/null' : name
  return formatPatch({ oldFileName, newFileName: name, oldHeader: '', newHeader: '', hunks }, FILE_HEADERS_ONLY)
}

function computeHunks(removed: string[], added: string[]): StructuredPatchHunk[] {
  const maxEditLength = Math.min(MAX_EDITS, Math.ceil(MAX_STEPS / (removed.length + added.length)))
  const options = { context: CONTEXT_LINES, maxEditLength }
  const minimalPatch = structuredPatch('', '', removed.join(''), added.join(''), '', '', options)
  if (minimalPatch) return minimalPatch.hunks
  const lines = [...prefixLines('-', removed), ...prefixLines('+', added)]
  return [{ oldStart: 1, oldLines: removed.length, newStart: 1, newLines: added.length, lines }]
}

function prefixLines(sign: string, lines: string[]): string[] {
  return lines.map((line) => sign + (line.endsWith('\n') ? line.slice(0, -1) : `${line}\n\\ No newline at end of file`))
}
