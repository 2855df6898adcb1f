// `renderRunViewer` loads this module with `import()`, so that importing `/client` does not load zod.
import { z } from 'zod'
import { isRecord } from '../common/util/fields.ts'
import { checkShape, ignoreNullFields, partialObject } from '../platform/check-shape.ts'

const optionsSchema = ignoreNullFields(
  partialObject({ includeContent: z.boolean(), encryptionKeys: z.array(z.unknown()) }).extend({
    run: z.custom(isRecord, 'Expected a handle, as getRun(runId) returns, or an exported run'),
  }),
)

/** Returns a copy of `options` without null fields. */
export function checkViewerOptions<Options>(options: Options): Options {
  return checkShape(optionsSchema, options, 'INVALID_INPUT', 'The argument of renderRunViewer') as Options
}
