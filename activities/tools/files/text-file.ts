import { constants, type Stats } from 'node:fs'
import { type FileHandle, open, stat } from 'node:fs/promises'
import { createFileToolError } from './errors.ts'
import { MAX_EDIT_SIZE } from './replace-text.ts'

const SNIFFED_BYTES = 8192
const CHUNK_BYTES = 64 * 1024
const BINARY_FILE_ADVICE = 'is a binary file, or UTF-16 with no byte order mark. Name a text file.'

export type Encoding = 'utf-8' | 'utf-16le' | 'utf-16be'

export interface TextFile {
  handle: FileHandle
  encoding: Encoding
  size: number
}

export function assertRegularFile(stats: Stats): void {
  if (stats.isDirectory()) throw createFileToolError('is a directory. Name a file; glob lists those in a directory.')
  if (!stats.isFile()) throw createFileToolError('is a pipe, socket or device. Name an ordinary file.')
}

export function isBinaryFileError(error: unknown): boolean {
  return error instanceof Error && error.message === BINARY_FILE_ADVICE
}

function assertNotBinary(text: string): void {
  if (text.includes('\0')) throw createFileToolError(BINARY_FILE_ADVICE)
}

/** Opens `path`, calls `use` and closes the file. Throws unless `path` is a regular text file. */
export async function withTextFile<T>(path: string, use: (file: TextFile) => Promise<T>): Promise<T> {
  const stats = await stat(path)
  assertRegularFile(stats)
  // Without O_NONBLOCK, a FIFO created at `path` after the check would block a libuv pool thread indefinitely.
  await using handle = await open(path, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW)
  const { buffer, bytesRead } = await handle.read(Buffer.alloc(SNIFFED_BYTES), 0, SNIFFED_BYTES, 0)
  const encoding = detectEncoding(buffer)
  assertNotBinary(new TextDecoder(encoding).decode(buffer.subarray(0, bytesRead)))
  return await use({ handle, encoding, size: stats.size })
}

/** Yields the file's text, with any byte order mark. Throws at the first chunk that is not valid in `encoding`. */
export async function* readTextChunks({ handle, encoding }: TextFile, signal?: AbortSignal): AsyncGenerator<string> {
  const decoder = new TextDecoder(encoding, { fatal: true, ignoreBOM: true })
  const buffer = Buffer.alloc(CHUNK_BYTES)
  for (let stream = true; stream;) {
    signal?.throwIfAborted()
    const { bytesRead } = await handle.read(buffer, 0, CHUNK_BYTES)
    stream = bytesRead > 0
    let text: string
    try {
      text = decoder.decode(buffer.subarray(0, bytesRead), { stream })
    } catch {
      throw createFileToolError(
        `is not valid ${encoding}, and its encoding is unknown. Convert it to UTF-8 first, or use a new file.`,
      )
    }
    assertNotBinary(text)
    yield text
  }
}

/** Throws unless the whole file is valid text. */
export function assertValidText(path: string, signal: AbortSignal): Promise<void> {
  return withTextFile(path, async (file) => {
    for await (const _chunk of readTextChunks(file, signal));
  })
}

/** Returns the full text of `path`, including any byte order mark. Encoding it reproduces the original bytes. */
export function readLosslessly(path: string): Promise<{ text: string; encoding: Encoding }> {
  return withTextFile(path, async (file) => {
    if (file.size > MAX_EDIT_SIZE)
      throw createFileToolError(
        `is over ${MAX_EDIT_SIZE / 2 ** 20} MiB, too large to edit. Put your changes in a new file.`,
      )
    return { text: (await Array.fromAsync(readTextChunks(file))).join(''), encoding: file.encoding }
  })
}

export function encodeText(text: string, encoding: Encoding): Buffer {
  if (encoding === 'utf-8') return Buffer.from(text)
  const littleEndian = Buffer.from(text, 'utf16le')
  return encoding === 'utf-16le' ? littleEndian : littleEndian.swap16()
}

function detectEncoding(head: Buffer): Encoding {
  const bom = head.readUInt16BE()
  if (bom === 0xfffe) return 'utf-16le'
  return bom === 0xfeff ? 'utf-16be' : 'utf-8'
}
