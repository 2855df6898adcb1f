import { createHash } from 'node:crypto'
import { LRUCache } from 'lru-cache'
import { buildTranscript, Transcript } from '../../../common/conversation/transcript.ts'
import type { Execution, RunHistoryReader } from '../../../common/protocol/history-reader.ts'
import {
  type AgentOutput,
  assertUsableOutput,
  type ConversationRef,
  getOutputSource,
  type OutputRef,
} from '../../../common/protocol/output-refs.ts'
import { computeNextHead, listOutputRefs, type Step } from '../../../common/protocol/steps.ts'
import { FermataError } from '../../../common/util/errors.ts'

const CACHE_CHARS = 64 * 1024 * 1024

/** A transcript with the length and head of its hash chain. */
export class HashedTranscript extends Transcript {
  length = 0
  head = ''
  /** The approximate size in characters, for cache eviction. */
  chars = 1

  /** Returns the step's size in bytes. */
  add(step: Step, answers?: Map<string, AgentOutput>): number {
    const json = JSON.stringify(step)
    this.apply(step, (outputRef) => {
      const answer = answers?.get(outputRef.head) ?? { output: '' }
      this.chars += answer.output.length
      return answer
    })
    this.length++
    this.head = computeNextHead(createHash, this.head, json)
    this.chars += json.length
    return Buffer.byteLength(json)
  }
}

/** Caches transcripts and answers by content hash. A cache miss is read from history. */
export class TranscriptCache {
  private readonly history: RunHistoryReader
  private readonly openTranscripts = new LRUCache<string, HashedTranscript>({
    maxSize: CACHE_CHARS,
    sizeCalculation: ({ chars }) => chars,
  })
  private readonly answers = new LRUCache<string, AgentOutput, { execution: Execution; outputRef: OutputRef }>({
    maxSize: CACHE_CHARS,
    sizeCalculation: ({ output, structured }) => output.length * (structured === undefined ? 1 : 2) + 200,
    ignoreFetchAbort: true,
    fetchMethod: async (_head, _stale, { context: { execution, outputRef } }) => {
      const source = getOutputSource(outputRef)
      if (source.type !== 'conversation') return this.history.readRunOutput(execution, source)
      return buildTranscript(await this.readVerifiedSteps(execution, source.ref)).result
    },
  })

  constructor(history: RunHistoryReader) {
    this.history = history
  }

  /** The caller owns the transcript until `release`, so a stale attempt never shares one with its successor. */
  async acquire(execution: Execution, ref: ConversationRef, add: Step[]): Promise<HashedTranscript> {
    const cached = this.openTranscripts.get(ref.head)
    this.openTranscripts.delete(ref.head)
    const steps = cached || ref.length === 0 ? add : [...(await this.readVerifiedSteps(execution, ref)), ...add]

    const answers = new Map<string, AgentOutput>()
    for (const outputRef of listOutputRefs(steps)) {
      const context = { execution, outputRef }
      const answer = this.answers.get(outputRef.head) ?? (await this.answers.forceFetch(outputRef.head, { context }))
      assertUsableOutput(outputRef, answer)
      answers.set(outputRef.head, answer)
    }
    const transcript = cached ?? new HashedTranscript()
    for (const step of steps) transcript.add(step, answers)
    return transcript
  }

  release(transcript: HashedTranscript, isDone: boolean): void {
    if (isDone) this.answers.set(transcript.head, transcript.result)
    else this.openTranscripts.set(transcript.head, transcript)
  }

  private async readVerifiedSteps(execution: Execution, ref: ConversationRef): Promise<Step[]> {
    const steps = await this.history.readSteps(execution, ref)
    if (steps.reduce((head, step) => computeNextHead(createHash, head, JSON.stringify(step)), '') === ref.head)
      return steps
    throw new FermataError('RECORD_DAMAGED', `The recorded steps of ${ref.id} do not match their hash.`, {
      kind: 'store',
    })
  }
}
