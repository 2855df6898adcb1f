import { generateKeyPairSync } from 'node:crypto'
import { signDecision } from '../../../dist/client'
import { buildDecision } from '../../support/harness'
import { createRandom } from '../../support/random'
import type { Evidence } from './evidence'

const KEYS = new Map(['r1', 'r2'].map((id) => [id, generateKeyPairSync('ed25519')]))

/** The strict team's policy. Its requests need two signatures, and expire. */
export const STRICT_POLICY = {
  quorum: 2,
  expiresInMs: 15_000,
  reviewers: [...KEYS].map(([id, { publicKey }]) => ({
    id,
    publicKey: publicKey.export({ type: 'spki', format: 'pem' }),
  })),
}

/** A handler's arguments are its message. */
const editInput = (input) => (input.id ? { ...input, edited: true } : { ...input, payload: `${input.payload} edited` })

/**
 * Returns how the reviewers will decide a request. The result depends only on the request, so it is stable across
 * calls.
 */
function planReview(runId, { id, scope, quorum, content }) {
  const random = createRandom(`${runId}/${id}`)
  // Rejecting a code agent's task would fail the run.
  const isCall = ['tool_call', 'uncertain_effect'].includes(scope) && content.input.type !== 'task'
  const decision = isCall && random.chance(0.3) ? 'reject' : 'approve'
  const edits = decision === 'approve' && scope === 'tool_call' && random.chance(0.3)
  return {
    decision,
    edit: edits ? { input: editInput(content.input) } : undefined,
    // One of the two required approvals, so the request expires.
    reviewers: !quorum || decision === 'reject' || (isCall && random.chance(0.1)) ? ['r1'] : ['r1', 'r2'],
    forges: random.chance(0.2),
  }
}

/** Decides the pending requests of `run`, recording each decision before it is sent. */
export async function reviewApprovals(run: Evidence, handle, signal: (decision: object) => Promise<void>) {
  for (const request of await handle.approvals()) {
    if (request.queuedDecision) continue
    const { decision, edit, reviewers, forges } = planReview(run.scenario.runId, request)
    const opposite = decision === 'approve' ? 'reject' : 'approve'
    // Neither a decision on other content nor an unsigned one may count.
    if (forges)
      await signal(
        buildDecision(request, opposite, request.quorum ? { reviewer: { id: 'r2' } } : { requestHash: 'stale' }),
      )

    for (const reviewer of reviewers.filter((id) => !request.votes?.some((vote) => vote.reviewer.id === id))) {
      const note: Evidence['decisions'][number] = { request, decision, reviewer, edit, at: Date.now() }
      run.decisions.push(note)
      const decisionPayload = buildDecision(request, decision, { reviewer: { id: reviewer }, edit })
      note.outcome = (
        await handle.decide(
          request.quorum ? signDecision(decisionPayload, KEYS.get(reviewer)!.privateKey) : decisionPayload,
        )
      ).outcome
      note.answeredAt = Date.now()
    }
  }
}
