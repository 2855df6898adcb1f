import { hash } from 'node:crypto'

/** Encodes `name` in a form that every provider accepts. A hash suffix prevents `a.b` and `a/b` from colliding. */
export function encodeToolName(name: string): string {
  if (/^[A-Za-z_][\w-]{0,63}$/.test(name)) return name
  const sanitized = name.replace(/[^\w-]/g, '_').replace(/^(?![A-Za-z_])/, '_')
  return `${sanitized.slice(0, 55)}_${hash('sha256', name).slice(0, 8)}`
}
