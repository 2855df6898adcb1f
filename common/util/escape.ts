/** Matches control characters and invisible characters. Line feeds are left to the caller. */
const HIDDEN = /(?:(?!\n)[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])+/gu
/** Emoji and several scripts use these joiners after a non-ASCII character. */
const JOINER = /^(?:\ufe0f|\ufe0f?\u200d|\u200c)$/

/** Escapes hidden characters as `\uXXXX`. Applied to JSON, it preserves the value. */
export function escapeHidden(text: string): string {
  return text.replace(HIDDEN, (run: string, at: number) => {
    if (JOINER.test(run) && text.charCodeAt(at - 1) > 0xff) return run
    return run.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)
  })
}

/** Like `escapeHidden`, but also escapes line feeds, so that `text` stays on one line. */
export function escapeInline(text: string): string {
  return escapeHidden(text).replaceAll('\n', '\\n')
}
