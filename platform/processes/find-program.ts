import { accessSync, constants, statSync } from 'node:fs'
import { delimiter, resolve } from 'node:path'

export function findOnPath(program: string, searchPath = process.env.PATH ?? '', cwd = '.'): string | undefined {
  const directories = searchPath.split(delimiter).filter(Boolean)
  return directories.map((directory) => resolve(cwd, directory, getExecutableName(program))).find(isExecutable)
}

export function getExecutableName(program: string): string {
  return process.platform === 'win32' ? `${program}.exe` : program
}

export function isExecutable(path: string): boolean {
  return hasExecutePermission(path, 'isFile')
}

export function isSearchableDirectory(directory: string): boolean {
  return hasExecutePermission(directory, 'isDirectory')
}

function hasExecutePermission(path: string, kind: 'isFile' | 'isDirectory'): boolean {
  try {
    accessSync(path, constants.X_OK)
    return statSync(path)[kind]()
  } catch {
    return false
  }
}
