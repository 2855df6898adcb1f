import { stat } from 'node:fs/promises'
import { basename, dirname, isAbsolute, relative, sep } from 'node:path'
import { ignoreMissingPath } from '../../../platform/files.ts'
import { containsPath, DATA_DIRECTORY_NAME, type ResolvedPath } from './confinement.ts'
import { createFileToolError } from './errors.ts'

const SKIPPED_DIRECTORIES = ['.git', '.hg', '.svn', 'node_modules', '.venv', '__pycache__', '.next', 'dist', 'build']

export const SKIPPED_NOTE = `Skips symbolic links, and these directories unless path or the glob names one: ${SKIPPED_DIRECTORIES.join(', ')}.`
export const GLOB_NOTE = 'A glob. "*.ts" matches at any depth; one with a slash, like "src/**/*.ts", starts at path.'

export interface SearchScope {
  /** ripgrep's working directory. Output paths are relative to it. */
  cwd: string
  args: string[]
}

/** Returns the ripgrep arguments that select the files to search, sorted by path so that pagination is stable. */
export async function resolveSearchScope(location: ResolvedPath, glob: string | undefined): Promise<SearchScope> {
  const { path, dataDir } = location
  const stats = path === location.workingDirectory ? await stat(path).catch(ignoreMissingPath) : await stat(path)
  if (!stats) throw createFileToolError('holds no files yet. The first file_write makes the working directory.')
  if (stats.isFile()) return { cwd: dirname(path), args: ['--', `./${basename(path)}`] }
  if (!stats.isDirectory())
    throw createFileToolError('is a pipe, socket or device. Name a directory or an ordinary file.')

  // Ignore files are disabled because the enclosing repository often ignores the working directory.
  const args = ['--sort=path', '--hidden', '--no-ignore']
  if (glob) args.push(`--glob=${toRelativeGlob(glob)}`)
  // The last matching glob takes precedence, so `glob` cannot override these exclusions.
  const skipped = SKIPPED_DIRECTORIES.filter((name) => !glob?.split('/').includes(name))
  args.push(...skipped.map((name) => `--glob=!${name}/`), `--iglob=!${DATA_DIRECTORY_NAME}`)
  if (containsPath(path, dataDir))
    args.push(`--glob=!/${relative(path, dataDir).split(sep).map(escapeGlob).join('/')}/`)
  return { cwd: path, args: [...args, '--', '.'] }
}

function toRelativeGlob(glob: string): string {
  if (isAbsolute(glob) || glob.split('/').includes('..'))
    throw createFileToolError('cannot be left by a glob. Put the directory in path, and make the glob relative to it.')
  // Globs follow .gitignore, where a leading "/" anchors and a leading "#" starts a comment.
  return glob.replace(/^\.\//, '/').replace(/^#/, '\\#')
}

function escapeGlob(name: string): string {
  return name.replace(/[\\*?[\]{}]/g, '\\$&')
}
