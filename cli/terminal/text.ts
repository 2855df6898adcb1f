import { createRequire } from 'node:module'
import { styleText } from 'node:util'
import { escapeHidden, escapeInline } from '../../common/util/escape.ts'

// These two packages compile Unicode patterns on import, which takes longer than the rest of `--help`.
const require = createRequire(import.meta.url)
const stringWidth: typeof import('string-width').default = (text) => require('string-width').default(text)
const wrapAnsi: typeof import('wrap-ansi').default = (...args) => require('wrap-ansi').default(...args)

const hasColors = process.stdout.isTTY === true && process.stdout.hasColors()

function createStyle(format: Parameters<typeof styleText>[0]): (text: string) => string {
  return (text) => (hasColors ? styleText(format, text, { validateStream: false }) : text)
}

export const color = {
  bold: createStyle('bold'),
  cyan: createStyle('cyan'),
  dim: createStyle('dim'),
  green: createStyle('green'),
  red: createStyle('red'),
  yellow: createStyle('yellow'),
}

/** Wraps `line` explicitly, because terminal wrapping would let padded untrusted text start at column 0. */
function wrapLine(line: string, margin: number): string[] {
  const { columns } = process.stdout
  if (!columns) return [line]
  return wrapAnsi(line, Math.max(columns - margin, 10), { hard: true, trim: false }).split('\n')
}

function splitAndEscape(text: string): string[] {
  return text.split(/\r?\n/).map((line) => escapeHidden(line.replaceAll('\t', '    ')))
}

/** Escapes and wraps `text`, which may contain untrusted content. Indents every line after the first. */
export function formatPlain(text: string): string {
  return splitAndEscape(text)
    .flatMap((line) => wrapLine(line, 2))
    .join('\n  ')
}

/** Formats the trusted prefix `mark`, followed by `text`, escaped and wrapped with a hanging indent. */
export function formatMarked(mark: string, text: string): string {
  const margin = stringWidth(mark) + 1
  return `${mark} ${wrapLine(escapeInline(text), margin).join(`\n${' '.repeat(margin)}`)}`
}

/** Escapes the untrusted `text` without truncating it. Prefixes each line with `│`, and each continuation with `┆`. */
export function formatQuoted(text: string): string {
  return splitAndEscape(text)
    .map((line) => `${color.dim('│')} ${wrapLine(line, 2).join(`\n${color.dim('┆')} `)}`)
    .join('\n')
}

/** `rows[0]` is the header. */
export function formatTable(rows: string[][]): string[] {
  const cells = rows.map((row) => row.map(escapeInline))
  const widths: number[] = []
  for (const row of cells) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, stringWidth(cell))
  }
  return cells.map((row, index) => {
    const padded = row.map((cell, column) => cell + ' '.repeat((widths[column] ?? 0) - stringWidth(cell)))
    const line = wrapLine(padded.join('  ').trimEnd(), 2).join('\n  ')
    return index === 0 ? color.dim(line) : line
  })
}

export function formatCount(count: number, noun: string): string {
  return `${count.toLocaleString('en-US')} ${noun}${count === 1 ? '' : 's'}`
}

export function formatSeconds(durationMs: number): string {
  return `${(durationMs / 1000).toFixed(1)} s`
}
