// Tampers with exported runs, with or without recomputing their hashes.
import { createHash } from 'node:crypto'
import { temporal } from '@temporalio/proto'
import { computeChainHashes, formatHashPrefixes } from '../../../dist/client/verify/hash-chain'
import { buildRequest, getConversationManifest, getModelCall } from '../../../dist/client/verify/model-calls'
import { buildRecords } from '../../../dist/client/verify/records'
import { Transcript } from '../../../dist/common/conversation/transcript'
import { RequestHasher } from '../../../dist/common/protocol/request-hash'
import { computeNextHead } from '../../../dist/common/protocol/steps'
import { buildExportSource } from '../../../dist/history/reader/export-reader'
import { readTranscripts } from '../../../dist/history/reader/transcripts'

const { Payload } = temporal.api.common.v1

function replaceInPayloads(value, from, to) {
  return JSON.parse(JSON.stringify(value), (key, inner) =>
    key === 'data' && typeof inner === 'string' ? btoa(atob(inner).replaceAll(from, to)) : inner,
  )
}

/** Replaces `from` in the payloads of the first event of `kind` that contains it, starting at `firstExecution`. */
export function alter(exported, kind, from, to, firstExecution = 0) {
  for (const { history } of exported.executions.slice(firstExecution)) {
    for (const [index, event] of history.events.entries()) {
      if (!event[`${kind}EventAttributes`]) continue
      history.events[index] = replaceInPayloads(event, from, to)
      if (JSON.stringify(history.events[index]) !== JSON.stringify(event)) return
    }
  }
  throw new Error(`No ${kind} event holds ${from}`)
}

export function alterAll(exported, from, to) {
  const executions = replaceInPayloads(exported.executions, from, to)
  if (JSON.stringify(executions) === JSON.stringify(exported.executions)) throw new Error(`No event holds ${from}`)
  exported.executions = executions
}

/**
 * Replaces `from` in the first large value that contains it. With `rehash`, also updates the references to the value.
 */
export function alterValue(exported, from, to, rehash = false) {
  const value = exported.storage.values.find(({ payload }) => atob(payload).includes(from))
  const { metadata, data } = Payload.decode(Buffer.from(value.payload, 'base64'))
  const bytes = Payload.encode({ metadata, data: Buffer.from(`${Buffer.from(data)}`.replace(from, to)) }).finish()
  value.payload = Buffer.from(bytes).toString('base64')
  if (!rehash) return
  const sha256 = createHash('sha256').update(bytes).digest('hex')
  alterAll(exported, value.claim.sha256, sha256)
  value.claim.sha256 = sha256
}

export async function recomputeMarks(exported) {
  exported.marks = formatHashPrefixes(computeChainHashes(await buildRecords(await buildExportSource(exported))))
}

/**
 * Recomputes the request hashes, the conversations' hash chains and the marks of an export that has no large values.
 */
export async function recomputeHashes(exported) {
  for (let stale = await findFirstStaleHash(exported); stale; stale = await findFirstStaleHash(exported))
    alterAll(exported, stale[0], stale[1])
  await recomputeMarks(exported)
}

async function findFirstStaleHash(exported) {
  const source = await buildExportSource(exported)
  const { projection: model } = source
  const { steps, resolveOutput: quote } = await readTranscripts(source)
  for (const conversationState of model.conversations.values()) {
    const conversation = new Transcript()
    for (const step of steps.get(conversationState.id)!) {
      const call = getModelCall(step)
      const hash =
        call &&
        new RequestHasher(createHash).hashRequest(
          buildRequest(call, conversation, getConversationManifest(model, conversationState)),
        )
      if (call?.request !== hash) return [call?.request, hash]
      conversation.apply(step, quote)
    }
  }
  for (const entry of model.entries) {
    if (entry.type !== 'stretch_ended' || !entry.progress) continue
    const head = steps
      .get(entry.frame)!
      .slice(0, entry.progress.length)
      .reduce((previousHead, step) => computeNextHead(createHash, previousHead, JSON.stringify(step)), '')
    if (head !== entry.progress.head) return [entry.progress.head, head]
  }
  return undefined
}
