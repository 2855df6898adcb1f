/** Aliases of the built-in tools, as used in settings files. */
export const ALIASES = new Map(
  Object.entries({
    Read: 'file_read',
    Write: 'file_write',
    Edit: 'file_edit',
    Glob: 'glob',
    Grep: 'grep',
    Bash: 'bash',
  }),
)

export function resolveToolAliases(names: string[]): string[] {
  return names.map((name) => ALIASES.get(name) ?? name)
}
