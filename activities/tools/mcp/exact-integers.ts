const LONG_DIGIT_RUN = /\d{16}/
const INTEGER_LITERAL = /^-?\d+(?:\.0+)?$/

/**
 * Rewrites a JSON-RPC message so that each integer in `structuredContent` that a double would round is a string of
 * its exact digits. Any other text is returned unchanged: a tool's schema needs its numbers as numbers.
 */
export function quoteUnsafeIntegers(json: string): string {
  if (!LONG_DIGIT_RUN.test(json) || !json.includes('"structuredContent"')) return json
  try {
    const parsed = JSON.parse(json)
    const exactMessages = [JSON.parse(json, reviveExactInteger)].flat()
    for (const [index, message] of [parsed].flat().entries()) {
      if (message?.result?.structuredContent)
        message.result.structuredContent = exactMessages[index].result.structuredContent
    }
    return JSON.stringify(parsed)
  } catch {
    // The SDK reports a malformed message.
    return json
  }
}

function reviveExactInteger(_key: string, value: unknown, context?: { source?: string }): unknown {
  const source = context?.source ?? ''
  return INTEGER_LITERAL.test(source) && !Number.isSafeInteger(value) ? source : value
}
