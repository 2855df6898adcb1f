import type { Command } from 'commander'
import type { Decision, DecisionOutcome, PendingApproval, RunHandle } from '../../client/index.ts'
import { formatNames } from '../../common/util/text.ts'
import { createAction } from '../action.ts'
import { withClient } from '../connection.ts'
import { createUsageError, EXIT } from '../errors.ts'
import { parseNonBlank, type ServerFlags } from '../flags.ts'
import { formatResumeAdvice, indentLine, NextCommands } from '../next-commands.ts'
import { canPrompt, type Report } from '../terminal/output.ts'
import { formatPlain } from '../terminal/text.ts'

interface DecisionFlags extends ServerFlags {
  hash?: string
  edit?: string
  key?: string
  reviewer?: string
  reason?: string
  yes?: boolean
}

interface DecisionArguments {
  decision: Decision['decision']
  runId: string
  requestId?: string
}

export function addDecisionCommands(program: Command): void {
  for (const decision of ['approve', 'reject'] as const) {
    program
      .command(`${decision} <run> [request]`)
      .description(`${decision} a pending request`)
      .option('--hash <hash>', 'the hash of the content you reviewed', parseNonBlank)
      .option('--reviewer <id>', "the reviewer's id (default: your user name)", parseNonBlank)
      .option('--reason <text>', 'recorded, and sent to the model if a tool call is rejected')
      .option('--edit <file>', 'approve this { input }, { rawInput } or { tasks } instead', parseNonBlank)
      .option('--key <file>', "sign with the reviewer's Ed25519 private key", parseNonBlank)
      .option('--yes', 'decide on the pending request without reviewing it')
      .action(createAction((runId, requestId, flags) => submitDecision({ decision, runId, requestId }, flags)))
  }
}

async function submitDecision(args: DecisionArguments, flags: DecisionFlags): Promise<Report> {
  const { signDecision } = await import('../../client/runs/decisions.ts')
  const { readText } = await import('../../worker/config/read-file.ts')
  const { readValue } = await import('../files/formats.ts')
  const { getLocalReviewer } = await import('../terminal/review.ts')
  const edit = flags.edit ? ((await readValue(flags.edit)) as Decision['edit']) : undefined
  const key = flags.key && (await readText(flags.key))
  return withClient(flags, async (client) => {
    const handle = client.getRun(args.runId)
    const request = await selectRequest(handle, args, flags)
    if (request === 'declined') return { lines: ['Nothing was decided.'], exitCode: EXIT.failed }
    if (!request) return buildDecisionReport(args, { outcome: 'stale' }, flags)
    const decision: Decision = {
      requestId: request.id,
      requestHash: request.requestHash,
      decision: args.decision,
      reviewer: flags.reviewer ? { id: flags.reviewer } : getLocalReviewer(),
      reason: flags.reason,
      edit,
    }
    const outcome = await handle.decide(key ? signDecision(decision, key) : decision)
    return buildDecisionReport({ ...args, requestId: request.id }, outcome, flags)
  })
}

/**
 * The pending request may have changed since it was reviewed, so the hash must come from `--hash` or from content
 * displayed now, unless `--yes` is set.
 */
async function selectRequest(
  handle: RunHandle,
  { decision, requestId }: DecisionArguments,
  { hash, yes }: DecisionFlags,
): Promise<Pick<PendingApproval, 'id' | 'requestHash'> | 'declined' | undefined> {
  if (hash && requestId) return { id: requestId, requestHash: hash }
  const pending = await handle.approvals()
  if (hash) return pending.find(({ requestHash }) => requestHash === hash)
  const approval = requestId === undefined ? selectOnlyRequest(pending) : pending.find(({ id }) => id === requestId)
  // If a decision is already queued, this one can only conflict.
  if (!approval || yes || approval.queuedDecision) return approval
  if (!canPrompt()) {
    throw createUsageError(
      `With no terminal to show ${approval.id} on, ${decision} needs --hash: the requestHash that the approvals command gave for what you reviewed. To decide without reviewing, give --yes.`,
    )
  }
  const { reviewApproval } = await import('../terminal/review.ts')
  const prompt = decision === 'approve' ? 'Approve?' : 'Reject?'
  return (await reviewApproval(approval, { prompt, choices: ['yes', 'no'] })) === 'yes' ? approval : 'declined'
}

function selectOnlyRequest(pending: PendingApproval[]): PendingApproval | undefined {
  const undecided = pending.filter(({ queuedDecision }) => !queuedDecision)
  if (undecided.length <= 1) return undecided[0] ?? pending[0]
  throw createUsageError(`Several requests are pending. Name one of ${formatNames(undecided.map(({ id }) => id))}.`)
}

async function buildDecisionReport(
  { decision, runId, requestId }: DecisionArguments,
  result: DecisionOutcome,
  flags: DecisionFlags,
): Promise<Report> {
  const { formatDecision } = await import('../views/approval.ts')
  const { outcome, standing, why } = result
  const status = decision === 'approve' ? 'approved' : 'rejected'
  const message = {
    applied: `Applied: ${requestId} is ${status}.`,
    counted: `Counted: ${requestId} needs more approvals.`,
    expired: `Expired: ${requestId} timed out and was rejected.`,
    refused: `Refused: ${requestId} is still pending. ${why}`,
    queued: `Queued: ${requestId} is recorded as ${status}, but no worker has processed the decision yet.`,
    conflict: `Conflict: your decision was not used, as ${requestId} was already ${standing && formatDecision(standing)}.`,
    stale: 'Stale: nothing was decided. No such request is pending, or its content does not have that hash.',
  }[outcome]
  const advice: Partial<Record<typeof outcome, string[]>> = {
    refused: flags.reviewer ? [] : ['You decided under your user name. --reviewer gives another id.'],
    queued: formatResumeAdvice(runId, flags),
    stale: ['To see what is pending now:', indentLine(new NextCommands(flags).formatApprovals(runId))],
  }
  return {
    json: { runId, requestId, decision, ...result, message },
    lines: [formatPlain(message)],
    advice: advice[outcome],
    exitCode: ['applied', 'counted', 'queued'].includes(outcome) ? EXIT.ok : EXIT.failed,
  }
}
