import { userInfo } from 'node:os'
import type { PendingApproval, RunHandle } from '../../client/index.ts'
import type { Decision, Reviewer } from '../../common/protocol/approvals.ts'
import { truncate } from '../../common/util/text.ts'
import { formatApproval } from '../views/approval.ts'
import { printLine } from './output.ts'
import { discardTypeAhead, promptForLine } from './prompt.ts'
import { color, formatPlain } from './text.ts'

const MAX_REASON_CHARS = 4000

export function getLocalReviewer(): Reviewer {
  try {
    return { id: userInfo().username }
  } catch {
    // `userInfo` throws if the uid has no passwd entry, as in some containers.
    return { id: `uid-${process.getuid?.()}` }
  }
}

/** Prints `approval` in full and returns the selected choice, or `undefined` on Ctrl-D, Ctrl-C or `signal` abort. */
export async function reviewApproval<Choice extends string>(
  approval: PendingApproval,
  { prompt, choices, signal }: { prompt: string; choices: Choice[]; signal?: AbortSignal },
): Promise<Choice | undefined> {
  printLine('', ...formatApproval(approval))
  await discardTypeAhead()
  const hint = choices.map((choice) => `[${choice[0]}]${choice.slice(1)}`).join(', ')
  for (;;) {
    const answer = (await promptForLine(`${color.bold(prompt)} ${hint}: `, signal))?.toLowerCase()
    const choice = choices.find((candidate) => candidate === answer || candidate[0] === answer)
    if (choice || answer === undefined) return choice
  }
}

/** Prompts for a decision on exactly the displayed content. Stops if `approval` is resolved elsewhere. */
export async function promptForDecision(
  handle: RunHandle,
  approval: PendingApproval,
  interruptSignal: AbortSignal,
): Promise<void> {
  const controller = new AbortController()
  const closePrompt = (): void => controller.abort()
  const { signal } = controller
  interruptSignal.addEventListener('abort', closePrompt, { signal })
  waitUntilResolved(handle, approval.id, signal).then(closePrompt, closePrompt)
  try {
    const choice = await reviewApproval(approval, { prompt: 'Approve?', choices: ['yes', 'no', 'later'], signal })
    const reason = choice === 'no' ? await promptForLine('Reason (optional): ', signal) : undefined
    if (interruptSignal.aborted) return
    if (signal.aborted) return printLine('This request was resolved elsewhere while you were reading.')
    if (choice !== 'yes' && choice !== 'no') return
    const decision: Decision = {
      requestId: approval.id,
      requestHash: approval.requestHash,
      decision: choice === 'yes' ? 'approve' : 'reject',
      reviewer: getLocalReviewer(),
      reason: reason ? truncate(reason, MAX_REASON_CHARS) : undefined,
    }
    const { outcome, why } = await handle.decide(decision)
    if (['conflict', 'stale', 'expired'].includes(outcome))
      printLine('Your answer was not used: this request was resolved first.')
    if (why)
      printLine(
        formatPlain(`Your answer was not used. ${why} The approve and reject commands take --reviewer and --key.`),
      )
  } finally {
    closePrompt()
  }
}

async function waitUntilResolved(handle: RunHandle, requestId: string, signal: AbortSignal): Promise<void> {
  for await (const event of handle.events({ signal })) {
    if (event.type === 'approval_decided' && event.decision.requestId === requestId) return
    if (event.type === 'approval_withdrawn' && event.requestId === requestId) return
  }
}
