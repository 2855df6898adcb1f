export type ResponseHeaders = Readonly<Record<string, string | string[] | undefined>>

const UNIT_MS: Record<string, number> = { s: 1_000, m: 60_000, h: 3_600_000, d: 86_400_000 }
const DURATION =
  /(\d+(?:\.\d+)?) ?(ms|milliseconds?|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?)(?![a-z])/gi
const DURATION_IN_TEXT = new RegExp(
  `(?:(?:try again|retry) (?:in|after) |retryDelay\\W+)((?:${DURATION.source} ?)+)`,
  'i',
)

/** Parses a duration such as `20ms`, `6m0s` or `2 minutes` into milliseconds. */
function parseDurationMs(text: string): number | undefined {
  let total: number | undefined
  for (const [, amount, unit = ''] of text.toLowerCase().matchAll(DURATION)) {
    total = (total ?? 0) + Number(amount) * (/^(ms|mil)/.test(unit) ? 1 : (UNIT_MS[unit.charAt(0)] ?? 0))
  }
  return total
}

/** Converts `value` (seconds, a Unix time in seconds or milliseconds, a duration or a date) to a delay from `now`. */
function parseDelayMs(value: string | undefined, now: number): number | undefined {
  if (!value) return undefined
  if (/^\d+(\.\d+)?$/.test(value)) {
    const amount = Number(value)
    return amount > 1e12 ? amount - now : amount > 1e9 ? amount * 1_000 - now : amount * 1_000
  }
  if (!value.includes(':')) return parseDurationMs(value)
  return Number.isNaN(Date.parse(value)) ? undefined : Date.parse(value) - now
}

/** Returns the delay in milliseconds until every exhausted rate limit resets. */
function getResetDelayMs(
  getHeader: (name: string) => string | undefined,
  names: string[],
  now: number,
): number | undefined {
  const delays = names
    .filter((name) => /ratelimit.*reset/.test(name) && getHeader(name.replace('reset', 'remaining')) === '0')
    .flatMap((name) => parseDelayMs(getHeader(name), now) ?? [])
  return delays.length > 0 ? Math.max(...delays) : undefined
}

/** Returns the retry delay in milliseconds that `headers` or `body` specifies, if any. */
export function getRetryAfterMs(headers: ResponseHeaders, body: string, now = Date.now()): number | undefined {
  const getHeader = (name: string) => [headers[name]].flat()[0]?.trim()
  const milliseconds = getHeader('retry-after-ms') ?? getHeader('x-ms-retry-after-ms') ?? ''
  const delayMs =
    (/^\d+(\.\d+)?$/.test(milliseconds) ? Number(milliseconds) : undefined) ??
    parseDelayMs(getHeader('retry-after'), now) ??
    parseDurationMs(DURATION_IN_TEXT.exec(body)?.[1] ?? '') ??
    getResetDelayMs(getHeader, Object.keys(headers), now)
  return delayMs === undefined || !Number.isFinite(delayMs) ? undefined : Math.max(0, Math.round(delayMs))
}
