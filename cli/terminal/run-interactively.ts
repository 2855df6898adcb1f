import pLimit from 'p-limit'
import type { RunHandle, TeamRunResult } from '../../client/index.ts'
import { formatEvent } from '../views/event.ts'
import { canPrompt, isTextOutput, printLine } from './output.ts'
import { promptForDecision } from './review.ts'

/** Prints progress and prompts for approvals, until the run ends or stays suspended, as on a deferred approval. */
export async function runInteractively(
  handle: RunHandle,
  firstResult: Promise<TeamRunResult>,
  interruptSignal: AbortSignal,
): Promise<TeamRunResult> {
  if (!isTextOutput()) return firstResult
  const controller = new AbortController()
  const signal = AbortSignal.any([interruptSignal, controller.signal])
  // Serializes terminal access: progress output is queued while a prompt is open. The run itself is not blocked.
  const withTerminal = pLimit(1)
  const promptedIds = new Set<string>()

  async function promptOnce(requestId: string): Promise<void> {
    if (!canPrompt() || promptedIds.has(requestId) || signal.aborted) return
    promptedIds.add(requestId)
    const approval = (await handle.approvals()).find(({ id, queuedDecision }) => id === requestId && !queuedDecision)
    if (approval) await promptForDecision(handle, approval, signal)
  }

  async function printEvents(): Promise<void> {
    for await (const event of handle.events({ signal })) {
      const line = formatEvent(event)
      if (line) await withTerminal(() => signal.aborted || printLine(line))
      if (event.type === 'approval_pending') await withTerminal(promptOnce, event.request.id)
    }
  }

  const printing = printEvents()

  async function waitForFinalResult(): Promise<TeamRunResult> {
    for (let result = await firstResult; ; result = await handle.settled()) {
      if (result.status.code !== 'suspended') return printing.then(() => result)
      const ids = result.pendingApprovals.filter(({ queuedDecision }) => !queuedDecision).map(({ id }) => id)
      for (const id of ids) await withTerminal(promptOnce, id)
      const undecided = (await handle.approvals()).filter(({ queuedDecision }) => !queuedDecision)
      if (ids.every((id) => undecided.some((approval) => approval.id === id))) return withTerminal(() => result)
    }
  }

  try {
    const result = waitForFinalResult()
    return await Promise.race([result, printing.then(() => result)])
  } finally {
    controller.abort()
  }
}
