import { execFileSync } from 'node:child_process'
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'

const cleanups: (() => unknown)[] = []

/** Cleanups run after the test, in reverse order. */
export function afterTest(cleanup: () => unknown): void {
  cleanups.push(cleanup)
}

afterEach(async () => {
  const errors: unknown[] = []
  for (const cleanup of cleanups.splice(0).reverse()) {
    await Promise.resolve()
      .then(cleanup)
      .catch((error) => errors.push(error))
  }
  expect(errors).toEqual([])
})

/** The test fails if a process with this directory in its command line outlives it. */
export function createTempDirectory(): string {
  const path = realpathSync(mkdtempSync(join(tmpdir(), 'fermata embedded ')))
  afterTest(async () => {
    await waitUntilPasses(() => expect(findProcesses(path)).toEqual([]))
    rmSync(path, { recursive: true })
  })
  return path
}

export function findProcesses(text: string): { pid: number; command: string }[] {
  return execFileSync('ps', ['-A', '-ww', '-o', 'pid=,args='], { encoding: 'utf8', maxBuffer: 2 ** 26 })
    .split('\n')
    .filter((line) => line.includes(text))
    .map((line) => ({ pid: Number.parseInt(line, 10), command: line.replace(/^ *\d+ +/, '') }))
}

export function setEnv(variables: Record<string, string>): void {
  for (const [name, value] of Object.entries(variables)) {
    const before = process.env[name]
    afterTest(() => (before === undefined ? delete process.env[name] : Object.assign(process.env, { [name]: before })))
    process.env[name] = value
  }
}

export function writeScript(path: string, body: string): string {
  mkdirSync(dirname(path), { recursive: true })
  writeFileSync(path, `#!/bin/sh\n${body}\n`, { mode: 0o755 })
  return path
}

export async function waitUntilPasses<T>(check: () => T | Promise<T>): Promise<T> {
  const deadline = Date.now() + 20_000
  for (;;) {
    try {
      return await check()
    } catch (error) {
      if (Date.now() > deadline) throw error
      await sleep(50)
    }
  }
}
