import { createPrivateKey, type KeyObject, randomUUID, sign } from 'node:crypto'
import { checkDecision, type Decision, serializeForSigning } from '../../common/protocol/approvals.ts'
import { APPROVAL_SIGNAL } from '../../common/protocol/run-input.ts'
import { FermataError } from '../../common/util/errors.ts'
import { hasCode, type TemporalConnection } from '../../history/connection/temporal-connection.ts'
import type { RunReader } from '../../history/reader/run-reader.ts'
import { getQueuedDecision } from '../../history/views/approval-views.ts'
import type { DecisionOutcome } from '../../history/views/results.ts'
import { waitWithTimeout } from '../../platform/timeouts.ts'

/** Timeout for a worker to apply a decision. After it, the outcome is `queued`. */
const APPLY_WAIT_MS = 2000

/** Signals the decision, then reads its outcome from history, because a signal has no response. */
export async function submitDecision(
  connection: TemporalConnection,
  reader: RunReader,
  input: Omit<Decision, 'decisionId'>,
): Promise<DecisionOutcome> {
  const decision = checkDecision({ ...input, decisionId: randomUUID() })
  const getOutcome = (): DecisionOutcome | undefined => {
    const { projection, signalled } = reader
    const approval = projection.approvals.get(decision.requestId)
    if (approval?.request.requestHash !== decision.requestHash) return { outcome: 'stale' }
    const { verdict, votes } = approval
    const isOwnDecision = ({ decisionId }: Decision): boolean => decisionId === decision.decisionId
    if (votes.some(isOwnDecision)) return { outcome: 'counted' }
    if (verdict?.expired) return { outcome: 'expired' }
    if (!verdict && !projection.pending.has(approval)) return { outcome: 'stale' }
    const standing = verdict ?? getQueuedDecision(signalled, approval)
    if (standing && !isOwnDecision(standing)) return { outcome: 'conflict', standing }
    const why = projection.ignored.get(decision.decisionId ?? '')
    return why ? { outcome: 'refused', why } : verdict && { outcome: 'applied' }
  }

  await reader.sync()
  const existingOutcome = getOutcome()
  if (existingOutcome) return existingOutcome

  try {
    await connection.signal(reader.runId, APPROVAL_SIGNAL, decision, reader.keyId)
  } catch (error) {
    // `RUN_NOT_FOUND` means that the run closed after the last read. The next read detects that.
    if (!hasCode(error, 'RUN_NOT_FOUND')) throw error
  }
  const deadline = Date.now() + APPLY_WAIT_MS
  while (!getOutcome() && Date.now() < deadline) await waitWithTimeout(reader.advance(), deadline - Date.now())
  return getOutcome() ?? { outcome: 'queued' }
}

/** Signs `decision` with a reviewer's Ed25519 `privateKey`. Works offline, so the reviewer need not share the key. */
export function signDecision(decision: Decision, privateKey: string | Buffer | KeyObject): Decision {
  const checked = checkDecision(decision)
  try {
    const key =
      typeof privateKey === 'string' || Buffer.isBuffer(privateKey) ? createPrivateKey(privateKey) : privateKey
    if (key.asymmetricKeyType === 'ed25519')
      return { ...checked, signature: sign(null, Buffer.from(serializeForSigning(checked)), key).toString('base64') }
  } catch {}
  throw new FermataError(
    'INVALID_SIGNING_KEY',
    'The key must be an unencrypted Ed25519 private key in PEM, as "openssl genpkey -algorithm ed25519" makes.',
  )
}
