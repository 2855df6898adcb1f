import type { EncryptionOptions } from '../history/encryption/keys.ts'
import { buildExportSource, type RunExport } from '../history/reader/export-reader.ts'
import type { RunSource } from '../history/views/run-source.ts'
import { buildEvidence } from './evidence.ts'
import { renderOfflinePage } from './html.ts'
import { buildRunView } from './run-view.ts'
import type { ViewOptions } from './types.ts'

export interface ViewerOptions extends ViewOptions, EncryptionOptions {
  /** A run handle, or the result of its `history()`. */
  run: { source(): Promise<RunSource> } | RunExport
}

/** Returns a self-contained HTML page of the run's current state. The page needs no server or network. */
export async function renderRunViewer(options: ViewerOptions): Promise<string> {
  const { checkViewerOptions } = await import('./option-schema.ts')
  const { run, includeContent, encryptionKeys } = checkViewerOptions(options)
  const source = await ('source' in run ? run.source() : buildExportSource(run, { encryptionKeys }))
  return renderSource(source, { includeContent })
}

export async function renderSource(source: RunSource, options: ViewOptions): Promise<string> {
  return renderOfflinePage({
    view: await buildRunView(source, options),
    evidence: await buildEvidence(source, options),
  })
}
