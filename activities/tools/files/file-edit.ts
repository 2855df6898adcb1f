import { z } from 'zod'
import { formatPath } from './confinement.ts'
import { defineFileTool, pathSchema } from './define-file-tool.ts'
import { createFileToolError } from './errors.ts'
import { replaceFile, statWritableFile } from './replace-file.ts'
import { replaceText } from './replace-text.ts'
import { type Encoding, encodeText, readLosslessly } from './text-file.ts'
import { BOM } from './text-format.ts'
import { formatUnifiedDiff } from './unified-diff.ts'

const inputSchema = z.object({
  path: pathSchema,
  old_string: z.string().min(1).describe('The exact text to replace. It must occur once, unless replace_all is set.'),
  new_string: z.string(),
  replace_all: z.boolean().default(false),
})

/** Has no `reconcile`: without the previous content, it is impossible to determine whether an edit was applied. */
export const fileEdit = defineFileTool({
  name: 'file_edit',
  description: 'Replace exact text in a file. Its encoding and line endings are kept.',
  inputSchema,
  consequential: true,
  async run(location, input, { abortSignal }) {
    let count = 0
    await replaceFile(location.path, abortSignal, async () => {
      const edit = await planEdit(location.path, input)
      count = edit.count
      return encodeText(edit.after, edit.encoding)
    })
    return `Replaced ${count} ${count === 1 ? 'match' : 'matches'} in ${formatPath(location.path, location)}.`
  },
  async previewChange(location, input) {
    await statWritableFile(location.path)
    const { before, after } = await planEdit(location.path, input)
    return formatUnifiedDiff(formatPath(location.path, location), before, after)
  },
})

async function planEdit(
  path: string,
  input: z.output<typeof inputSchema>,
): Promise<{ before: string; after: string; encoding: Encoding; count: number }> {
  if ([input.old_string, input.new_string].some((text) => /[\0\p{Surrogate}]/u.test(text)))
    throw createFileToolError(
      'would be corrupted by a NUL or half a surrogate pair in this edit. Send whole text characters.',
    )
  const { text: before, encoding } = await readLosslessly(path)
  const bom = before.startsWith(BOM) ? BOM : ''
  const { text, count } = replaceText(before.slice(bom.length), input.old_string, input.new_string, input.replace_all)
  return { before, after: bom + text, encoding, count }
}
