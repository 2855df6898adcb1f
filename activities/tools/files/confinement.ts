import { readlink, realpath, stat } from 'node:fs/promises'
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from 'node:path'
import { ignoreMissingPath } from '../../../platform/files.ts'
import type { ToolContext } from '../define-tool.ts'
import { createFileToolError } from './errors.ts'

export const DATA_DIRECTORY_NAME = '.fermata'
const MAX_LINKS = 40

/** Absolute paths with symbolic links resolved. The paths may not exist yet. */
export interface ResolvedPath {
  path: string
  workingDirectory: string
  dataDir: string
}

/** Tools must open the returned `path` instead of `inputPath`, so that the validated path is the one opened. */
export async function resolveToolPath(inputPath: string, context: ToolContext): Promise<ResolvedPath> {
  if (inputPath.includes('\0')) throw createFileToolError('holds a NUL character, which no path can. Remove it.')
  const base = context.cwd ?? process.cwd()
  const absolutePath = resolve(base, inputPath)
  const [path, workingDirectory, dataDir] = await Promise.all([
    resolveLinks(absolutePath),
    resolveLinks(resolve(base)),
    resolveLinks(resolve(context.dataDir)),
  ])

  if (context.cwd !== null && !containsPath(workingDirectory, path))
    throw createFileToolError(`leads outside the working directory. Use a path inside ${context.cwd}.`)
  if (containsPath(dataDir, path) || isDataDirectoryPath(absolutePath) || isDataDirectoryPath(path))
    throw createFileToolError("is in Fermata's data directory, which tools cannot use. Use another path.")
  const hasDotenvName = [absolutePath, path].some((candidate) => isDotenvName(basename(candidate)))
  if (hasDotenvName && !(await stat(path).catch(ignoreMissingPath))?.isDirectory())
    throw createFileToolError(
      'is a dotenv file, which may hold keys, so tools cannot use it. Use a template such as .env.example.',
    )
  return { path, workingDirectory, dataDir }
}

/** Returns whether `path` equals `directory` or is a descendant of it. */
export function containsPath(directory: string, path: string): boolean {
  const relativePath = relative(directory, path)
  return relativePath.split(sep)[0] !== '..' && !isAbsolute(relativePath)
}

/** Returns `path` relative to the working directory if it is inside it, and otherwise unchanged. */
export function formatPath(path: string, { workingDirectory }: ResolvedPath): string {
  return containsPath(workingDirectory, path) ? relative(workingDirectory, path) : path
}

export function isDataDirectoryPath(path: string): boolean {
  // Paths are case-insensitive on macOS and Windows.
  return path.toLowerCase().split(sep).includes(DATA_DIRECTORY_NAME)
}

/** Like `realpath`, but allows missing trailing components. A dangling symbolic link resolves to its target. */
export async function resolveLinks(path: string, budget = { links: MAX_LINKS }): Promise<string> {
  const realPath = await realpath(path).catch(ignoreMissingPath)
  if (realPath !== undefined) return realPath
  if (dirname(path) === path) return path

  const parent = await resolveLinks(dirname(path), budget)
  const entry = join(parent, basename(path))
  const target = await readlink(entry).catch((error) =>
    error.code === 'EINVAL' ? undefined : ignoreMissingPath(error),
  )
  if (target === undefined) return entry
  if (budget.links-- === 0) throw Object.assign(new Error('Too many symbolic links'), { code: 'ELOOP' })
  return resolveLinks(resolve(parent, target), budget)
}

const DOTENV_NAME = /\.env$|^\.env\.|^\.envrc$/i
const TEMPLATE_NAME = /[.-](?:example|sample|template|dist)$/i

/** Returns whether `fileName` is a dotenv file, which built-in tools do not open. False for `.env.example`. */
export function isDotenvName(fileName: string): boolean {
  return DOTENV_NAME.test(fileName) && !TEMPLATE_NAME.test(fileName)
}
