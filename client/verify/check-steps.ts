import { createHash } from 'node:crypto'
import { Transcript } from '../../common/conversation/transcript.ts'
import type { ResolveOutput } from '../../common/protocol/output-refs.ts'
import { RequestHasher } from '../../common/protocol/request-hash.ts'
import type { RunLogEntry } from '../../common/protocol/run-log.ts'
import { computeNextHead, type Step } from '../../common/protocol/steps.ts'
import type { AgentManifest } from '../../common/protocol/team-manifest.ts'
import { getErrorMessage } from '../../common/util/errors.ts'
import { readTranscripts } from '../../history/reader/transcripts.ts'
import type { RunSource } from '../../history/views/run-source.ts'
import type { DecisionAudit } from './check-decisions.ts'
import { EffectAudit } from './check-effects.ts'
import { createFinding, type Finding } from './findings.ts'
import { buildRequest, getConversationManifest, getModelCall } from './model-calls.ts'
import type { ChainRecord } from './records.ts'

interface Checks {
  hasher: RequestHasher
  effects: EffectAudit
  resolveOutput: ResolveOutput
}

/** Checks activity-reported steps, which replay does not verify. Returns each conversation's first error. */
export async function checkSteps(
  source: RunSource,
  records: ChainRecord[],
  decisions: DecisionAudit,
): Promise<Finding[]> {
  const { projection } = source
  const found: { order: number; finding: Finding }[] = []
  const byConversation = new Map(
    [...projection.conversations.values()].map((conversation) => [
      conversation.id,
      { frame: conversation, orders: [] as number[] },
    ]),
  )
  for (const [order, { location, entry }] of records.entries()) {
    const violation = entry && decisions.checkEntry(entry, order)
    const owner = location.frame === undefined ? undefined : byConversation.get(location.frame)
    owner?.orders.push(order)
    if (violation) found.push({ order, finding: createFinding(location, violation) })
  }

  const { resolveOutput } = await readTranscripts(source)
  const checks = {
    hasher: new RequestHasher(createHash),
    effects: new EffectAudit(projection, decisions),
    resolveOutput,
  }
  // Process one conversation at a time, because all the expanded prompts together may not fit in memory.
  for (const { frame, orders } of byConversation.values()) {
    const audit = new ConversationAudit(frame.id, getConversationManifest(projection, frame), checks)
    for (const order of orders) {
      const finding = audit.checkRecord(records[order] as ChainRecord, order)
      if (!finding) continue
      found.push({ order, finding })
      break
    }
  }
  return found.sort((a, b) => a.order - b.order).map(({ finding }) => finding)
}

class ConversationAudit {
  private readonly conversationId: string
  private readonly agent: AgentManifest | undefined
  private readonly checks: Checks
  private readonly transcript = new Transcript()
  /** The conversation's hash chain head, indexed by step count. */
  private readonly heads = ['']
  private confirmed = 0

  constructor(conversationId: string, agent: AgentManifest | undefined, checks: Checks) {
    this.conversationId = conversationId
    this.agent = agent
    this.checks = checks
  }

  checkRecord({ location, step, entry }: ChainRecord, order: number): Finding | undefined {
    if (entry) return this.checkRecordedHead(entry)
    try {
      const violation = this.checkStep(step as Step, location.step ?? 0, order)
      return violation ? createFinding(location, violation) : undefined
    } catch (error) {
      return createFinding(location, `is malformed: ${getErrorMessage(error)}`)
    }
  }

  private checkStep(step: Step, number: number, order: number): string | undefined {
    const { transcript, heads, checks } = this
    const before = heads[number - 1]
    if (before === undefined) return `follows step ${heads.length - 1}, so steps are missing`
    const head = computeNextHead(createHash, before, JSON.stringify(step))
    // If an agent activity is lost before its checkpoint, the next one receives the same steps.
    if (number < heads.length) return heads[number] === head ? undefined : 'was recorded twice, and differently'
    heads.push(head)

    const violation = this.checkModelCall(step) ?? checks.effects.checkStep(step, transcript, order)
    if (!violation) transcript.apply(step, checks.resolveOutput)
    return violation
  }

  private checkModelCall(step: Step): string | undefined {
    const call = getModelCall(step)
    const isByModel =
      step.type === 'reply' ? this.agent?.backend !== 'code' : step.type === 'context' && step.summarised
    if (!call) return isByModel ? 'lacks the hash of its request' : undefined
    const rebuilt = this.checks.hasher.hashRequest(buildRequest(call, this.transcript, this.agent))
    return rebuilt === call.request
      ? undefined
      : 'answers a request that differs from the one rebuilt from the team manifest and earlier steps'
  }

  /** Checks the conversation length and head that are recorded at the start and end of an agent activity. */
  private checkRecordedHead(entry: RunLogEntry): Finding | undefined {
    const stated = entry.type === 'stretch_began' ? entry.frame : entry.type === 'stretch_ended' && entry.progress
    if (!stated) return undefined
    const { conversationId, confirmed } = this
    if (this.heads[stated.length] === stated.head) {
      this.confirmed = stated.length
      return undefined
    }
    const step = Math.min(confirmed + 1, stated.length)
    return {
      message: `Steps ${step} to ${stated.length} of ${conversationId} do not match their recorded hash.`,
      frame: conversationId,
      step,
    }
  }
}
