import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'

const TYPE_AHEAD_MS = 200
const CTRL_C = '\x03'

/** Prints `prompt` and returns the trimmed input line, or `undefined` on Ctrl-D, on Ctrl-C or when `signal` aborts. */
export async function promptForLine(prompt: string, signal?: AbortSignal): Promise<string | undefined> {
  if (signal?.aborted || process.stdin.readableEnded) return undefined
  const reader = createInterface({ input: process.stdin, output: process.stdout, signal })
  reader.on('SIGINT', () => {
    reader.close()
    raiseSigint()
  })
  const answer = await new Promise<string | undefined>((resolve) => {
    reader.once('close', () => resolve(undefined)).question(prompt, resolve)
  })
  reader.close()
  if (answer === undefined) process.stdout.write('\n')
  return answer?.trim()
}

/** Discards stdin for `TYPE_AHEAD_MS`, so that keystrokes typed before a prompt appears cannot answer it. */
export async function discardTypeAhead(): Promise<void> {
  const watchForInterrupt = (keys: Buffer): void => {
    if (keys.includes(CTRL_C)) raiseSigint()
  }
  process.stdin.setRawMode(true).on('data', watchForInterrupt).resume()
  await sleep(TYPE_AHEAD_MS)
  process.stdin.setRawMode(false).off('data', watchForInterrupt).pause()
}

/** Raises SIGINT. In raw mode, the terminal delivers Ctrl-C as input instead of a signal. */
function raiseSigint(): void {
  if (!process.emit('SIGINT', 'SIGINT')) process.kill(process.pid, 'SIGINT')
}
