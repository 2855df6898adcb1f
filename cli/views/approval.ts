import { stringify } from 'yaml'
import type { ApprovalScope, Decision, PendingApproval } from '../../client/index.ts'
import { indentLine, type NextCommands } from '../next-commands.ts'
import { color, formatMarked, formatQuoted } from '../terminal/text.ts'

const SCOPE_LABELS: Record<ApprovalScope, string> = {
  plan: 'the plan',
  plan_patch: 'a change of plan',
  task_round: 'the next round of tasks',
  task_dispatch: 'the start of a task',
  tool_call: 'a tool call',
  uncertain_effect: 'a tool call that may have run already',
}

export function formatDecision({ decision, reviewer, reason }: Decision): string {
  return `${decision === 'approve' ? 'approved' : 'rejected'} by ${reviewer.id}${reason ? `: ${reason}` : ''}`
}

function formatYaml(value: object): string {
  return formatQuoted(stringify(value, { lineWidth: 0, aliasDuplicateObjects: false }).trimEnd())
}

/** Formats all that `requestHash` covers, untruncated. YAML keeps long text readable and field boundaries clear. */
export function formatApproval(approval: PendingApproval): string[] {
  const { id, runId, scope, reason, content, requestHash, queuedDecision, quorum, votes = [], expiresAt } = approval
  return [
    formatMarked(color.yellow('Approval'), `${id} of run ${runId}, for ${SCOPE_LABELS[scope]}`),
    ...(reason ? [formatMarked(color.dim('Why:'), reason)] : []),
    formatYaml(content),
    formatMarked(color.dim('Hash:'), requestHash),
    ...(expiresAt ? [formatMarked(color.dim('Expires:'), expiresAt)] : []),
    ...(quorum ? [formatMarked(color.dim('Needs:'), `${quorum} approvals of the same content`)] : []),
    ...votes.flatMap((vote) => [
      formatMarked(color.dim('So far:'), formatDecision(vote)),
      ...(vote.edit ? [formatYaml({ edit: vote.edit })] : []),
    ]),
    ...(queuedDecision ? [formatMarked(color.dim('Queued:'), formatDecision(queuedDecision))] : []),
  ]
}

/** Formats `approval` and, unless a decision is already queued, the command that approves it. */
export function formatPendingApproval(approval: PendingApproval, commands: NextCommands): string[] {
  return [
    ...formatApproval(approval),
    ...(approval.queuedDecision ? [] : [indentLine(commands.formatApprove(approval))]),
  ]
}
