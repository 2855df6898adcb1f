import { existsSync } from 'node:fs'
import { writeFile } from 'node:fs/promises'
import type { RunSource } from '../../history/views/run-source.ts'
import type { ViewOptions } from '../../viewer/types.ts'
import { createFileError } from '../errors.ts'

/** File mode for content that may include prompts and tool results. */
export const OWNER_ONLY = 0o600

/** Writes `text` to `path`, which must not exist, and returns `path`. */
export async function writeNewFile(path: string, text: string, mode?: number): Promise<string> {
  await writeFile(path, text, { flag: 'wx', mode }).catch((error) => {
    throw createFileError('write', path, error)
  })
  return path
}

/** Writes the run's HTML dashboard to `path`, by default a name derived from the run id, and returns the path. */
export async function writeDashboard(
  source: RunSource,
  path: string | undefined,
  options: ViewOptions,
): Promise<string> {
  const { renderSource } = await import('../../viewer/render.ts')
  const html = await renderSource(source, options)
  return writeNewFile(path ?? findUnusedFileName(source.projection.runId), html, OWNER_ONLY)
}

/** Sanitizes `runId`, which may contain sequences such as "../". */
function findUnusedFileName(runId: string): string {
  const stem = runId.replace(/^\W|[^\w.-]/g, '_').slice(0, 128)
  let name = `${stem}.html`
  for (let suffix = 2; existsSync(name); suffix++) name = `${stem}-${suffix}.html`
  return name
}
