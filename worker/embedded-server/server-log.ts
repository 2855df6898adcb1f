import { appendFileSync, renameSync, statSync } from 'node:fs'

const MAX_FILE_BYTES = 4 * 1024 * 1024
const RECENT_CHARACTERS = 256 * 1024
const TAIL_LINES = 10
const LINE_CHARACTERS = 1000
/** A Go stack frame: a function line, then a tab and `file:line`. Frames would displace the error in the tail. */
const STACK_FRAME = /^.*\n\t.*\.(go|s):\d+.*$|^goroutine \d+.*$/gm

export interface ServerLog {
  append(output: Buffer): void
  /** Returns the last `TAIL_LINES` lines appended since the previous call, without stack traces. */
  takeTail(): string
}

/** Appends to `path` across restarts, to preserve crash output. Rotates to one `.old` file at `MAX_FILE_BYTES`. */
export function openServerLog(path: string): ServerLog {
  let recent = ''
  return {
    append(output) {
      recent = `${recent}${output}`.slice(-RECENT_CHARACTERS)
      try {
        appendFileSync(path, output)
        if (statSync(path).size > MAX_FILE_BYTES) renameSync(path, `${path}.old`)
      } catch {
        // A log write failure must not stop the server.
      }
    },
    takeTail() {
      const lines = recent.replace(STACK_FRAME, '').split('\n').filter(Boolean)
      recent = ''
      return lines
        .slice(-TAIL_LINES)
        .map((line) => line.slice(0, LINE_CHARACTERS))
        .join('\n')
    },
  }
}
