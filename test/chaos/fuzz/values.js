// Ill-formed strings and unusual values, built by name, so that a test and a worker process can build the same one.
const NESTING_DEPTH = 5000

const STRINGS = {
  'lone high surrogate': 'No \ud83d',
  'lone low surrogate': '\udc4e!',
  NUL: 'a\0b',
  'control characters': '\x01\x1b[2J\r\n\x7f\u2028\ufeff',
  'reserved task queue': '/_sys/x',
  'prototype key': '__proto__',
  'inherited key': 'constructor',
  empty: '',
  // Truncating one of these two at any length splits a surrogate pair.
  'surrogate pairs': '👎'.repeat(3000),
  'shifted surrogate pairs': `a${'👎'.repeat(3000)}`,
  'very long': 'long text '.repeat(300_000),
}

function throwError() {
  throw new Error('This accessor throws')
}

function buildNested(wrap) {
  let value = 1
  for (let depth = 0; depth < NESTING_DEPTH; depth++) value = wrap(value)
  return value
}

const ODD_VALUES = {
  null: () => null,
  NaN: () => Number.NaN,
  BigInt: () => 10n ** 30n,
  Symbol: () => Symbol('odd'),
  'null-prototype object': () => Object.create(null),
  'nested objects': () => buildNested((value) => ({ value })),
  'nested arrays': () => buildNested((value) => [value]),
  cycle() {
    const value = {}
    return Object.assign(value, { cause: value })
  },
  'throwing getter': () => Object.defineProperty({}, 'message', { enumerable: true, get: throwError }),
  'throwing toJSON': () => ({ toJSON: throwError }),
  'non-callable toString': () => ({ toString: 1, valueOf: 1 }),
  'throwing Proxy': () => new Proxy({}, { get: throwError, ownKeys: throwError, getPrototypeOf: throwError }),
  'revoked Proxy'() {
    const { proxy, revoke } = Proxy.revocable({}, {})
    revoke()
    return proxy
  },
  '__proto__ key': () => JSON.parse('{"__proto__": {"isPolluted": true}}'),
  'ill-formed key': () => ({ '\ud800\0': '\ud800' }),
}

module.exports = {
  STRING_NAMES: Object.keys(STRINGS),
  VALUE_NAMES: [...Object.keys(STRINGS), ...Object.keys(ODD_VALUES)],
  buildValue: (name) => STRINGS[name] ?? ODD_VALUES[name](),
}
