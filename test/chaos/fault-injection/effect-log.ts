import { closeSync, fstatSync, openSync, readSync } from 'node:fs'
import { sleep } from '../../support/harness'

/** Reads the file that tools and handlers append to, parsing each line once. */
export class EffectLog {
  private readonly entries: any[] = []
  private offset = 0

  constructor(private readonly path: string) {}

  readEntries(): any[] {
    const descriptor = openSync(this.path, 'a+')
    const bytes = Buffer.alloc(fstatSync(descriptor).size - this.offset)
    readSync(descriptor, bytes, 0, bytes.length, this.offset)
    closeSync(descriptor)
    const completeLength = bytes.lastIndexOf('\n') + 1
    this.offset += completeLength
    for (const line of bytes.toString('utf8', 0, completeLength).split('\n'))
      if (line) this.entries.push(JSON.parse(line))
    return this.entries
  }

  /** Returns the next non-idempotent side effect that `matches`, as it begins, or `undefined` after `timeoutMs`. */
  async waitForEffect(matches: (entry: any) => boolean, timeoutMs: number) {
    const startIndex = this.readEntries().length
    for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(10)) {
      const entries = this.readEntries().slice(startIndex)
      const entry = entries.findLast((each) => ['write', 'pay'].includes(each.tool) && matches(each))
      if (entry) return entry
    }
  }
}
