import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { zstdDecompressSync } from 'node:zlib'

export const FIXTURE_DIRECTORY = join(__dirname, '../fixtures/format-1')

/** Encrypts the `encrypted` exports, and nothing else. */
export const TEST_ENCRYPTION_KEY = 'q3Zk0m8vX1nR7cT5yB2wE9uJ4hL6sD0fG8aP1oN3iVk='

/** Returns the content of the file at `path` in the fixture directory, decompressed if its name ends in `.zst`. */
export function readFixture(path: string): Buffer {
  const bytes = readFileSync(join(FIXTURE_DIRECTORY, path))
  return path.endsWith('.zst') ? zstdDecompressSync(bytes) : bytes
}

export function readJsonFixture(path: string): any {
  return JSON.parse(readFixture(path).toString())
}

export function readHead(exportName: string): string {
  return readFixture(`heads/${exportName}.txt`).toString()
}

export function listExports(): { name: string; path: string }[] {
  return readdirSync(join(FIXTURE_DIRECTORY, 'histories')).map((fileName) => ({
    name: fileName.split('.')[0],
    path: `histories/${fileName}`,
  }))
}
