import type { Stats } from 'node:fs'
import { z } from 'zod'
import { formatPath, type ResolvedPath } from './confinement.ts'
import { defineFileTool, pathSchema } from './define-file-tool.ts'
import { createFileToolError } from './errors.ts'
import { replaceFile, statWritableFile } from './replace-file.ts'
import { MAX_EDIT_SIZE } from './replace-text.ts'
import { type Encoding, encodeText, isBinaryFileError, readTextChunks, withTextFile } from './text-file.ts'
import { applyTextFormat } from './text-format.ts'
import { formatUnifiedDiff } from './unified-diff.ts'

interface WritePlan {
  /** The previous content. Undefined if the file is new, binary or larger than `MAX_EDIT_SIZE`. */
  before?: string
  after: string
  encoding: Encoding
  /** Describes the replaced content when `before` is undefined. */
  note?: string
}

export const fileWrite = defineFileTool({
  name: 'file_write',
  description:
    'Create a UTF-8 file, or replace all of one, keeping its encoding and line endings. Makes missing directories. ' +
    'To change a part, use file_edit.',
  inputSchema: z.object({ path: pathSchema, content: z.string() }),
  idempotent: true,
  consequential: true,
  async run(location, { path, content }, { abortSignal }) {
    assertFilePath(location, path)
    let summary = ''
    await replaceFile(location.path, abortSignal, async () => {
      const { after, encoding, note } = await planWrite(location.path, content)
      const bytes = encodeText(after, encoding)
      summary = `Wrote ${bytes.length} bytes to ${formatPath(location.path, location)}.${note ? ` ${note}` : ''}`
      return bytes
    })
    return summary
  },
  async previewChange(location, { path, content }) {
    assertFilePath(location, path)
    const { before, after, note } = await planWrite(location.path, content)
    return (note ? `${note}\n` : '') + formatUnifiedDiff(formatPath(location.path, location), before, after)
  },
})

function assertFilePath(location: ResolvedPath, inputPath: string): void {
  // The working directory may not exist yet, and creating a file at its path would make every later call fail.
  if (location.path === location.workingDirectory || inputPath.endsWith('/'))
    throw createFileToolError('names a directory. Add a file name; missing directories are made for you.')
}

async function planWrite(path: string, content: string): Promise<WritePlan> {
  // Encoding replaces an unpaired surrogate, and the diff must show what is stored.
  const text = content.toWellFormed()
  const existing = await statWritableFile(path)
  if (!existing) return { after: text, encoding: 'utf-8' }
  try {
    return await withTextFile(path, async (file) => {
      let before = ''
      for await (const chunk of readTextChunks(file)) {
        before += chunk
        if (before.length > MAX_EDIT_SIZE) break
      }
      const plan = { after: applyTextFormat(text, before), encoding: file.encoding }
      return before.length > MAX_EDIT_SIZE ? { ...plan, note: formatReplacedFile(existing) } : { ...plan, before }
    })
  } catch (error) {
    if (!isBinaryFileError(error)) throw error
    return { after: text, encoding: 'utf-8', note: `${formatReplacedFile(existing)} The new content is utf-8.` }
  }
}

function formatReplacedFile({ size, mtime }: Stats): string {
  return `This replaces ${size} bytes, last changed ${mtime.toISOString()}, that cannot be shown as text.`
}
