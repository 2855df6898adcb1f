import type { Parent } from '../../common/protocol/run-snapshot.ts'
import { ERROR, type HandlerResult, type Publication } from '../../common/team/commands.ts'
import { createErrorInfo, type ErrorInfo, FermataError } from '../../common/util/errors.ts'
import { formatNames } from '../../common/util/text.ts'
import type { ConversationSpec } from '../agent/conversation-store.ts'
import { type Actor, createActor, scheduleHandlers, sendMessage, type TeamContext, writeMemory } from './messaging.ts'

/** Applies what a code agent wrote and published, message by message. Returns the error if that fails its task. */
export function commitHandlerResults(
  run: TeamContext,
  parent: Parent,
  spec: ConversationSpec,
  results: HandlerResult[],
): ErrorInfo | undefined {
  const actor = createActor(spec)
  // All are checked before any is applied, because later writes build on earlier ones.
  const errors = results.map(({ fault, publications }) => fault ?? findStateConflict(run, actor, publications))
  if (spec.role !== 'handler' && errors[0]) return errors[0]

  for (const [index, { message, publications }] of results.entries()) {
    const handlerError = errors[index]
    const publishError = handlerError ? undefined : applyPublications(run, actor, publications)
    if (publishError) run.team.recordUnhandledFailure(actor.task, publishError)
    if (handlerError && message) reportHandlerError(run, actor, handlerError, message)
  }
  scheduleHandlers(parent, actor)
  return undefined
}

/** Applies `publications` in order. Returns the first error instead of throwing, because the sender has completed. */
export function applyPublications(run: TeamContext, actor: Actor, publications: Publication[]): ErrorInfo | undefined {
  let firstError: ErrorInfo | undefined
  for (const publication of publications) {
    try {
      if (publication.act === 'write') writeMemory(run, actor, publication)
      else sendMessage(run, actor, publication)
    } catch (error) {
      if (!(error instanceof FermataError)) throw error
      firstError ??= { ...error.info, message: `What "${actor.name}" sent was refused. ${error.message}` }
    }
  }
  return firstError
}

/** Detects a lost update: a handler read a key and wrote it, and another writer changed it in between. */
function findStateConflict({ team }: TeamContext, { name }: Actor, publications: Publication[]): ErrorInfo | undefined {
  for (const publication of publications) {
    if (publication.act !== 'write' || publication.basedOn === undefined) continue
    const { version = 0, by } = team.state.memory.get(publication.key) ?? {}
    if (version <= publication.basedOn) continue
    return createErrorInfo(
      'STATE_CONFLICT',
      `"${name}" read and then wrote ${formatNames([publication.key])}, which "${by}" had changed meanwhile, so none of its writes count. Give each writer its own key, or send the changes as messages to one agent.`,
      { kind: 'framework' },
    )
  }
  return undefined
}

/** The run fails if no agent subscribes to `error` messages, or if the failed handler was handling one. */
function reportHandlerError(
  run: TeamContext,
  actor: Actor,
  error: ErrorInfo,
  message: NonNullable<HandlerResult['message']>,
): void {
  const { agents } = run.config.manifest
  const hasSubscriber = agents.some(({ name, subscribe }) => name !== actor.name && subscribe?.includes(ERROR))
  const payload = { agent: actor.name, messageId: message.id, code: error.code, message: error.message }
  const isDelivered =
    hasSubscriber && message.type !== ERROR && !applyPublications(run, actor, [{ act: 'post', type: ERROR, payload }])
  if (isDelivered) run.events.record({ type: 'warning', message: error.message })
  else run.team.recordUnhandledFailure(actor.task, error)
}
