import { join } from 'node:path'
import { z } from 'zod'
import { formatPath } from './confinement.ts'
import { defineFileTool, pathSchema } from './define-file-tool.ts'
import { offsetSchema, paginate } from './page.ts'
import { runRipgrep } from './ripgrep.ts'
import { GLOB_NOTE, resolveSearchScope, SKIPPED_NOTE } from './search-scope.ts'

export const glob = defineFileTool({
  name: 'glob',
  description: `List the files under a directory, sorted by path. ${SKIPPED_NOTE}`,
  inputSchema: z.object({
    path: pathSchema.optional(),
    pattern: z.string().optional().describe(GLOB_NOTE),
    maxFiles: z.int().min(1).default(500),
    offset: offsetSchema.describe('The first file to show, counted from 1.'),
  }),
  readOnly: true,
  async run(location, { pattern, maxFiles, offset }, { abortSignal: signal }) {
    const { cwd, args } = await resolveSearchScope(location, pattern)
    async function* listFiles(): AsyncGenerator<string> {
      for await (const file of runRipgrep({ args: ['--files', '--null', ...args], cwd, terminator: '\0', signal }))
        yield formatPath(join(cwd, file), location)
    }
    return paginate(listFiles(), { offset, limit: maxFiles, noun: 'files', emptyMessage: 'No files match.' })
  },
})
