import stableStringify from 'fast-json-stable-stringify'
import { type Call, getReviewerEdit, type Transcript } from '../../common/conversation/transcript.ts'
import { isToolGated, type Verdict } from '../../common/protocol/approvals.ts'
import type { ToolFlags } from '../../common/protocol/call-records.ts'
import type { Step, StepOf } from '../../common/protocol/steps.ts'
import type { RunProjection } from '../../history/reader/run-projection.ts'
import { type DecisionAudit, matchesHash } from './check-decisions.ts'

/** A call's start count when it last became uncertain. `hold` is absent if `reconcile` resolved that. */
interface Uncertainty {
  starts: number
  hold?: StepOf<'hold'>
}

/** Checks that each executed tool call was authorized. Pass a conversation's steps in order, before applying each. */
export class EffectAudit {
  private readonly projection: RunProjection
  private readonly decisions: DecisionAudit
  private readonly uncertainties = new WeakMap<Call, Uncertainty>()

  constructor(projection: RunProjection, decisions: DecisionAudit) {
    this.projection = projection
    this.decisions = decisions
  }

  checkStep(step: Step, transcript: Transcript, order: number): string | undefined {
    if (step.type === 'decision') return this.checkDecision(step.decision, transcript, order)
    const call = 'call' in step ? transcript.turnCalls[step.call] : undefined
    if (!call) return undefined
    const { marks = {} } = transcript.replies.at(-1) ?? {}
    switch (step.type) {
      case 'hold':
        if (step.request.scope === 'uncertain_effect')
          this.uncertainties.set(call, { starts: call.startCount, hold: step })
        return this.checkHold(step, call)
      case 'cleared':
        this.uncertainties.set(call, { starts: call.startCount })
        return undefined
      case 'withdrawn':
        return call.startCount > 0 ? undefined : 'withdraws an intent that was never recorded'
      case 'intent':
        return this.checkGate(call, marks) ?? this.checkRepeat(call, marks)
      case 'result':
        // A read-only tool records no intent.
        return step.startedAt === undefined ? undefined : this.checkGate(call, marks)
      default:
        return undefined
    }
  }

  private checkHold({ request, content }: StepOf<'hold'>, call: Call): string | undefined {
    if (!matchesHash(this.projection.runId, request, content)) return 'does not match its hash'
    const shown = stableStringify([content.toolName, content.rawInput ?? content.input])
    const requested = stableStringify([call.use.name, getReviewerEdit(call) ?? call.use.input])
    return shown === requested ? undefined : 'shows a reviewer another call than the one that was made'
  }

  private checkDecision(verdict: Verdict, { turnCalls }: Transcript, order: number): string | undefined {
    if (!this.decisions.wasResolvedBefore(verdict, order))
      return 'is not a valid decision that the run had taken by then'
    const hold = turnCalls
      .flatMap(({ approvalRequests }) => approvalRequests)
      .find(({ step }) => step.request.id === verdict.requestId)
    return hold && hold.step.request.requestHash !== verdict.requestHash
      ? 'is for other content than was held'
      : undefined
  }

  private checkGate({ use: { name }, approvalRequests }: Call, marks: ToolFlags): string | undefined {
    const hold = approvalRequests.find(({ step }) => step.request.scope === 'tool_call')
    if (hold?.verdict?.decision === 'approve') return undefined
    if (hold) return `runs "${name}", which was ${hold.verdict ? 'rejected' : 'held and not yet approved'}`
    const { input, manifest } = this.projection
    const tool = { name, consequential: marks.consequential?.includes(name) }
    const rules = [input?.requireApproval?.tools, ...(manifest?.approveTools ?? [])]
    const isGated = marks.requireApproval?.includes(name) || rules.some((rule) => isToolGated(rule, tool))
    return isGated ? `runs "${name}" with no hold, though the run's rules gate it` : undefined
  }

  private checkRepeat(call: Call, marks: ToolFlags): string | undefined {
    const { use, approvalRequests, startCount, result } = call
    if (result) return `starts "${use.name}" after it had its result`
    const uncertainty = this.uncertainties.get(call)
    const decision = approvalRequests.find(({ step }) => step === uncertainty?.hold)?.verdict?.decision
    const isResolved = uncertainty?.starts === startCount && (!uncertainty.hold || decision === 'approve')
    const isSafe = startCount === 0 || marks.idempotent?.includes(use.name)
    if (decision !== 'reject' && (isSafe || isResolved)) return undefined
    return `starts "${use.name}" again, and neither a reviewer nor the tool had allowed that`
  }
}
