import { z } from 'zod'
import type { GateVerdict } from '../../common/protocol/approvals.ts'
import type { Awaitable } from '../../common/util/async.ts'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import { truncate } from '../../common/util/text.ts'
import { maskSecrets } from '../../platform/secrets.ts'
import { isTimeout, withTimeout } from '../../platform/timeouts.ts'
import type { Team } from '../team.ts'

type CallbackOwner = Pick<Team, 'secrets' | 'callbackTimeoutMs'>

export type CallbackOutcome<Value> =
  | { type: 'returned'; value: Value }
  /** `message` is the error's, with the team's secrets masked. */
  | { type: 'threw' | 'timed out'; message: string }

const verdictSchema = z.union([
  z.boolean().transform((isAllowed): GateVerdict => ({ action: isAllowed ? 'allow' : 'deny' })),
  z.object({ action: z.enum(['allow', 'deny', 'suspend']), reason: z.string().optional() }),
])

/** Every asynchronous function of the user's, other than a tool, is called through here. It never rejects. */
export async function tryCallback<Value>(
  { secrets, callbackTimeoutMs }: CallbackOwner,
  callback: () => Awaitable<Value>,
  timeoutMs = callbackTimeoutMs,
): Promise<CallbackOutcome<Value>> {
  try {
    return { type: 'returned', value: await withTimeout(callback, timeoutMs) }
  } catch (error) {
    const message = maskSecrets(getErrorMessage(error), secrets)
    return { type: isTimeout(error) ? 'timed out' : 'threw', message }
  }
}

/** Throws `CALLBACK_FAILED`, with the hook's `name` in the message, if `hook` throws or times out. */
export async function invokeHook<Value>(
  team: CallbackOwner,
  name: string,
  hook: () => Awaitable<Value>,
): Promise<Value> {
  const outcome = await tryCallback(team, hook)
  if (outcome.type === 'returned') return outcome.value
  throw new FermataError('CALLBACK_FAILED', `${name} failed: ${outcome.message}`, { kind: 'callback' })
}

/** The verdict is `deny` if `gate` throws, times out or returns an invalid value. */
export async function invokeGate(team: CallbackOwner, gate: () => unknown): Promise<GateVerdict> {
  const outcome = await tryCallback(team, async () => verdictSchema.safeParse(await gate()).data)
  const verdict: GateVerdict =
    outcome.type === 'returned'
      ? (outcome.value ?? { action: 'deny', reason: 'The gate must answer { action: "allow" | "deny" | "suspend" }.' })
      : { action: 'deny', reason: `The gate ${outcome.type}: ${outcome.message}` }
  return verdict.reason ? { ...verdict, reason: truncate(maskSecrets(verdict.reason, team.secrets), 1000) } : verdict
}

/** Defines `key` on `base`, computed on first access. Per-task callbacks rarely read the full task list. */
export function defineLazyProperty<Base extends object, Key extends string, Value>(
  base: Base,
  key: Key,
  compute: () => Value,
): Base & Record<Key, Value> {
  let value: Value | undefined
  const get = (): Value => (value ??= compute())
  return Object.defineProperty(base, key, { enumerable: true, get }) as Base & Record<Key, Value>
}
