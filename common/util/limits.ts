const KiB = 1024
const MiB = 1024 * KiB

/** Hard limits. Each is far above normal use, and is stated in the error for exceeding it. */
export const LIMITS = {
  inputBytes: 64 * MiB,
  toolResultBytes: 64 * MiB,
  tasks: 50_000,
  dependencies: 1_000_000,
  titleChars: 500,
  nesting: 64,
  resultNesting: 256,
  concurrency: 500,
  /** The maximum size of one message or shared value, and of a run's entire team state. */
  teamValueChars: 256 * KiB,
  teamStateChars: 32 * MiB,
  messages: 200_000,
  /** The maximum length of a chain of handlers, each triggered by the previous one. */
  messageHops: 100,
} as const

/** Payloads from this size on go to the large-value store. Temporal's own limit is 2 MiB. */
export const LARGE_PAYLOAD_BYTES = 256 * KiB

/**
 * Bytes of steps that one of `width` parallel activities may hold in heartbeats. These count toward the 8 MiB of
 * mutable state at which Temporal terminates a run.
 */
export function getHeartbeatByteLimit(concurrency: number): number {
  return Math.min(64 * KiB, (3 * MiB) / concurrency)
}

/** Characters of a partial reply's text, and of its reasoning, that a heartbeat may add. Each can take 3 bytes. */
export function getStreamCharLimit(concurrency: number): number {
  return Math.floor(Math.min(24 * KiB, MiB / 6 / concurrency))
}

/** Bytes of steps that one activity may return inline. All running activities must fit in the remaining history. */
export function getResultByteLimit(concurrency: number): number {
  return Math.min(192 * KiB, (16 * MiB) / concurrency)
}
