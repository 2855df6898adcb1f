import type { Json } from '../../common/conversation/messages.ts'
import type { Write } from '../../common/team/commands.ts'
import type { Awaitable } from '../../common/util/async.ts'
import { REDACTED } from '../../common/util/redact.ts'
import { redactCredentialFields } from '../../common/util/redact-credentials.ts'
import { type Schema, validate } from '../tools/schema.ts'

/** A JSON key-value store, for shared memory that outlives a run and for the result cache. */
export interface MemoryStore {
  get(key: string): Awaitable<Json | undefined>
  set(key: string, value: Json): Awaitable<unknown>
  list(): Awaitable<{ key: string; value: Json }[]>
  delete(key: string): Awaitable<unknown>
  clear(): Awaitable<unknown>
}

/** Stores values in process memory. They are not persisted or shared with other workers. */
export class InMemoryStore implements MemoryStore {
  private readonly values = new Map<string, Json>()

  get(key: string): Json | undefined {
    return structuredClone(this.values.get(key))
  }

  set(key: string, value: Json): void {
    this.values.set(key, structuredClone(value))
  }

  list(): { key: string; value: Json }[] {
    return structuredClone([...this.values].map(([key, value]) => ({ key, value })))
  }

  delete(key: string): void {
    this.values.delete(key)
  }

  clear(): void {
    this.values.clear()
  }
}

/** Redacts secrets and matches of `patterns` from each value before writing it to the wrapped `store`. */
export class RedactingStore implements MemoryStore {
  private readonly store: MemoryStore
  private readonly patterns: RegExp[]

  constructor(store: MemoryStore, { patterns = [] }: { patterns?: RegExp[] } = {}) {
    this.store = store
    this.patterns = patterns.map((pattern) => new RegExp(pattern, `${pattern.flags.replace(/[gy]/g, '')}g`))
  }

  set(key: string, value: Json): Awaitable<unknown> {
    const redactPatterns = (_key: string, inner: unknown): unknown =>
      typeof inner === 'string'
        ? this.patterns.reduce((text, pattern) => text.replace(pattern, REDACTED), inner)
        : inner
    // Pass `key` too, since its name may be the only indication that the value is a secret.
    return this.store.set(key, JSON.parse(JSON.stringify(redactCredentialFields(value, key)), redactPatterns))
  }

  get: MemoryStore['get'] = (key) => this.store.get(key)
  list: MemoryStore['list'] = () => this.store.list()
  delete: MemoryStore['delete'] = (key) => this.store.delete(key)
  clear: MemoryStore['clear'] = () => this.store.clear()
}

/** Returns an error message if `value` does not match the schema for the prefix of `key`, else undefined. */
export async function checkMemoryValue(
  schemas: Record<string, Schema> = {},
  { key, value }: Write,
): Promise<string | undefined> {
  const schema = Object.entries(schemas).find(([prefix]) => key.startsWith(prefix))?.[1]
  const checked = schema && value !== undefined ? await validate(schema, value) : undefined
  return checked && 'validationError' in checked
    ? `The value of "${key}" does not match its schema: ${checked.validationError}`
    : undefined
}
