/**
 * The stored format that this release writes. Each workflow execution records its format in a Temporal patch marker,
 * and keeps that format's rules until it continues as new. Format 1 recorded no marker.
 */
export const FORMAT_VERSION = 2

/**
 * Each workflow rule that changes commands or payloads, with the first format that has it. A change that depends only
 * on a new optional field needs no entry, because older histories lack the field.
 */
const FIRST_FORMAT_BY_RULE = {
  /** A bug in workflow code fails the workflow task. Format 1 failed the run with `INTERNAL_ERROR`. */
  suspendsOnBug: 2,
  /** A lost activity without a checkpoint, and a workflow retry, make side effects uncertain. */
  distrustsMissingCheckpoint: 2,
  /** A lost activity is charged only against limits that are set. Format 1 charged `UNLIMITED` tokens. */
  chargesLimitsOnly: 2,
  /** The default quorum is a strict majority, an impossible quorum is rejected, and a judge's failure is an error. */
  strictJudging: 2,
  /** A patch that cannot apply fails the run, and only a task with `replaces` recovers a failure. */
  strictPatches: 2,
  /** Messages that no model call received return to their mailbox. */
  requeuesUnseenMessages: 2,
  /** A cancelled run saves its last memory writes. */
  savesMemoryOnCancel: 2,
  /** A circuit breaker's trial that ends without an outcome allows another trial. */
  releasesBreakerTrial: 2,
} as const

export type FormatRule = keyof typeof FIRST_FORMAT_BY_RULE

/** Part of every activity input and state snapshot from format 2 on. */
export interface Versioned {
  formatVersion?: number
}

export function hasRule({ formatVersion = 1 }: Versioned, rule: FormatRule): boolean {
  return formatVersion >= FIRST_FORMAT_BY_RULE[rule]
}

export function isNewerFormat({ formatVersion = 1 }: Versioned): boolean {
  return formatVersion > FORMAT_VERSION
}

/**
 * Returns the format of the current execution, given Temporal's `patched`: the latest for a new execution, and the
 * recorded one in a replay. A release that lacks the marker cannot replay it, and leaves the run to a newer one.
 */
export function resolveFormatVersion(patched: (patchId: string) => boolean): number | undefined {
  for (let version = FORMAT_VERSION; version > 1; version--) if (patched(`fermata-format-${version}`)) return version
  return undefined
}

/** Returns the format that a patch id names. */
export function parsePatchId(text: string): number | undefined {
  const match = /fermata-format-(\d+)/.exec(text)
  return match ? Number(match[1]) : undefined
}

export function describeNewerFormat({ formatVersion }: Versioned): string {
  return `This run has stored format ${formatVersion}, and this release of Fermata reads formats up to ${FORMAT_VERSION}. Upgrade Fermata.`
}
