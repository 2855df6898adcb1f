import { stat } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { z } from 'zod'
import { formatPath, isDotenvName } from './confinement.ts'
import { defineFileTool, pathSchema } from './define-file-tool.ts'
import { offsetSchema, paginate } from './page.ts'
import { runRipgrep } from './ripgrep.ts'
import { GLOB_NOTE, resolveSearchScope, SKIPPED_NOTE } from './search-scope.ts'
import { assertValidText } from './text-file.ts'

/** Each match is printed as `file NUL line:text`. */
const FORMAT_ARGUMENTS = [
  '--with-filename',
  '--null',
  '--line-number',
  '--crlf',
  '--max-columns=500',
  '--max-columns-preview',
]

const UNDECODABLE_NOTE = '[Line omitted: the file is not valid UTF-8 or UTF-16.]'

export const grep = defineFileTool({
  name: 'grep',
  description: `Search a text file, or those under a directory. Returns file:line:text for each match. ${SKIPPED_NOTE}`,
  inputSchema: z.object({
    pattern: z
      .string()
      .max(10_000)
      .describe('A regular expression for one line, with no look-around or backreferences. "(?i)" ignores case.'),
    path: pathSchema.optional(),
    glob: z.string().optional().describe(GLOB_NOTE),
    maxResults: z.int().min(1).default(100),
    offset: offsetSchema.describe('The first match to show, counted from 1.'),
  }),
  readOnly: true,
  async run(location, { pattern, glob, maxResults, offset }, { abortSignal: signal }) {
    const scope = await resolveSearchScope(location, glob)
    // Throws for an explicitly named file with invalid encoding, for which "No matches" would be misleading.
    if ((await stat(location.path)).isFile()) await assertValidText(location.path, signal)

    const args = [...FORMAT_ARGUMENTS, '--regexp', pattern, ...scope.args]
    async function* listMatches(): AsyncGenerator<string> {
      const validityByPath = new Map<string, boolean>()
      for await (const record of runRipgrep({ args, cwd: scope.cwd, terminator: '\n', signal })) {
        const [file, match] = record.split('\0')
        // A record without a NUL is ripgrep's binary file notice.
        if (!file || !match || isDotenvName(basename(file))) continue
        const path = join(scope.cwd, file)
        // U+FFFD is either in the file, or the decoder's replacement for invalid bytes.
        const hasReplacement = match.includes('\uFFFD')
        if (hasReplacement && !validityByPath.has(path))
          validityByPath.set(
            path,
            await assertValidText(path, signal).then(
              () => true,
              () => false,
            ),
          )
        const line =
          hasReplacement && !validityByPath.get(path) ? `${Number.parseInt(match, 10)}:${UNDECODABLE_NOTE}` : match
        yield `${formatPath(path, location)}:${line.replace(/\r$/, '')}`
      }
    }
    return paginate(listMatches(), { offset, limit: maxResults, noun: 'matches', emptyMessage: 'No matches.' })
  },
})
