import { createPublicKey, type KeyObject } from 'node:crypto'
import type { Team } from '../../activities/team.ts'
import type { RecordedPolicy } from '../../common/protocol/approvals.ts'
import { FermataError } from '../../common/util/errors.ts'
import type { ApprovalPolicy } from '../config/config.ts'

export function buildPolicy({ expiresInMs, quorum = 1, reviewers }: ApprovalPolicy): {
  policy: RecordedPolicy
  reviewers: Team['reviewers']
} {
  const listed = reviewers?.map((each) => (typeof each === 'string' ? { id: each, publicKey: undefined } : each))
  const keys =
    listed &&
    new Map(listed.map(({ id, publicKey }) => [id, publicKey === undefined ? undefined : getKey(id, publicKey)]))
  const distinctKeys = new Set([...(keys?.values() ?? [])].flatMap((key) => key?.export({ format: 'jwk' }).x ?? []))

  // Without `reviewers`, one person could reach the quorum under several ids.
  if (quorum > (keys?.size ?? 1))
    throw createValidationError(`a quorum of ${quorum} needs at least that many distinct reviewers`)
  if (distinctKeys.size > 0 && distinctKeys.size !== listed?.length)
    throw createValidationError('either no reviewer has a publicKey, or each has one of their own')
  const kind = distinctKeys.size > 0 ? 'signed' : 'listed'
  return { policy: { expiresInMs, quorum: quorum > 1 ? quorum : undefined, reviewers: keys && kind }, reviewers: keys }
}

function getKey(id: string, pem: string): KeyObject {
  const error = createValidationError(
    `the publicKey of "${id}" must be an Ed25519 public key in PEM, as "openssl pkey -in KEY -pubout" prints`,
  )
  // `createPublicKey` also accepts a private key, which must not be stored in a team config.
  if (pem.includes('PRIVATE KEY')) throw error
  try {
    const key = createPublicKey(pem)
    if (key.asymmetricKeyType === 'ed25519') return key
  } catch {}
  throw error
}

function createValidationError(detail: string): FermataError {
  return new FermataError('INVALID_CONFIG', `approvalPolicy is not valid: ${detail}.`)
}
