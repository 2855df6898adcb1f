import stableStringify from 'fast-json-stable-stringify'
import type { Json } from '../conversation/messages.ts'
import { FermataError } from '../util/errors.ts'
import { toSingleLine, truncateMiddle } from '../util/text.ts'

const MAX_STRUCTURED_BYTES = 64 * 1024

/** References the first `length` steps of one conversation of one agent, without containing them. */
export interface ConversationRef {
  id: string
  length: number
  /** The hash chain's value after those steps. */
  head: string
  /** How many times the run had continued as new when the conversation began, which is where reading it starts. */
  since: number
}

export interface AgentOutput {
  output: string
  structured?: Json
}

/** A reference to an output that history already holds. `getOutputSource` says which kind. */
export interface OutputRef extends ConversationRef {
  /** For a memory value: the version of the team's state that its write made. */
  version?: number
  /** Default: the answer's text. */
  as?: 'structured' | 'both'
  /** Truncates the text to one line of at most this length. */
  line?: number
  /** Truncates the middle of text that exceeds this length. */
  max?: number
}

export type OutputSource =
  /** The answer that a conversation had after `ref.length` steps. */
  | { type: 'conversation'; ref: ConversationRef }
  /** A result in the `reused` of a fork's input. */
  | { type: 'reused'; taskId: string }
  | { type: 'memory'; version: number }

export function getOutputSource(ref: OutputRef): OutputSource {
  if (ref.version) return { type: 'memory', version: ref.version }
  return ref.length === 0 ? { type: 'reused', taskId: ref.id } : { type: 'conversation', ref }
}

/** Workers cache outputs by `head`, so these two make one that no other run has. */
export function createReusedOutputRef({ runId, startedAt }: RunIdentity, taskId: string): OutputRef {
  return { id: taskId, length: 0, head: `${runId} ${startedAt} ${taskId}`, since: 0 }
}

export function createMemoryOutputRef(
  { runId, startedAt }: RunIdentity,
  executionId: string,
  version: number,
): OutputRef {
  return { id: 'memory', length: 0, head: `${runId} ${startedAt} ${executionId} ${version}`, since: 0, version }
}

type RunIdentity = { runId: string; startedAt: number }

export type PromptPart = string | OutputRef
export type ResolveOutput = (outputRef: OutputRef) => AgentOutput

/** Concatenation, unlike join, shares an answer between all the prompts that reference it. */
export function renderPromptParts(parts: readonly PromptPart[], resolveOutput: ResolveOutput): string {
  let text = ''
  for (const part of parts) text += typeof part === 'string' ? part : renderOutputRef(part, resolveOutput(part))
  return text
}

function renderOutputRef({ as, line, max }: OutputRef, { output, structured }: AgentOutput): string {
  if (line) return toSingleLine(output, line)
  if (!as) return max ? truncateMiddle(output, max) : output
  const json = stableStringify(structured ?? null)
  return as === 'both' ? `${output}\n\n${json}` : json
}

/** Throws if `outputRef.as` is set and the structured result is missing or too large. There is no text fallback. */
export function assertUsableOutput(outputRef: OutputRef, answer: AgentOutput): void {
  if (!outputRef.as) return
  if (answer.structured === undefined) {
    throw new FermataError(
      'DEPENDENCY_STRUCTURED_RESULT_MISSING',
      `Its dependencyPayload is "${outputRef.as}", and ${outputRef.id} has no structured result. Give that task's agent an outputSchema.`,
    )
  }
  const bytes = new TextEncoder().encode(renderOutputRef(outputRef, answer)).length
  if (bytes <= MAX_STRUCTURED_BYTES) return
  throw new FermataError(
    'DEPENDENCY_PAYLOAD_TOO_LARGE',
    `The result of ${outputRef.id} has ${bytes} bytes, and a dependencyPayload of "${outputRef.as}" allows ${MAX_STRUCTURED_BYTES}. Use "output".`,
  )
}
