import type { Parent } from '../../common/protocol/run-snapshot.ts'
import { getRoster, listAgentNames } from '../../common/protocol/team-manifest.ts'
import { EVERYONE, MAIL, type Post, type Write } from '../../common/team/commands.ts'
import { countChars, type TeamMessage } from '../../common/team/team-state.ts'
import { FermataError } from '../../common/util/errors.ts'
import { LIMITS } from '../../common/util/limits.ts'
import { formatNames, formatSuggestion } from '../../common/util/text.ts'
import type { ConversationSpec } from '../agent/conversation-store.ts'
import type { Run } from '../run/run.ts'
import { ENGINE_SENDER, getTaskMailboxId, USER_SENDER } from './team-state-manager.ts'

export type TeamContext = Pick<Run, 'config' | 'events' | 'plan' | 'team'>

/** The sender of team commands, and the messages that those have queued for each code agent's handler. */
export interface Actor {
  name: string
  task?: string
  /** How many agents led to it. */
  depth: number
  triggeredHandlers: Map<string, TeamMessage[]>
}

export function createActor({ address, agent, task, chain }: ConversationSpec): Actor {
  return { name: address ?? agent.name, task, depth: chain.length, triggeredHandlers: new Map() }
}

export const createCommandError = (message: string): FermataError => new FermataError('TEAM_ACT_REFUSED', message)

export function assertStateCapacity({ team }: TeamContext, value: unknown): void {
  if (team.state.chars + countChars(value) <= LIMITS.teamStateChars) return
  throw createCommandError(
    `The team's memory, board and unread mail are at their limit of ${LIMITS.teamStateChars} characters.`,
  )
}

export function writeMemory(run: TeamContext, actor: Actor, { key, value, ttlTurns }: Write): void {
  const { team } = run
  const { manifest } = run.config
  assertStateCapacity(run, value)
  const expiresAt = ttlTurns && team.state.turns + ttlTurns
  const entry = value === undefined ? undefined : { value, by: actor.name, expiresAt, version: team.state.version + 1 }
  team.applyChange({ type: 'write', key, entry }, actor.task)
  if (manifest.sharedMemory === 'stored' && !ttlTurns) team.unsavedKeys.push(key)

  const watchers = manifest.agents.filter(
    ({ name, watch }) => name !== actor.name && watch?.some((prefix) => key.startsWith(prefix)),
  )
  if (watchers.length > 0)
    postMessage(run, actor, { type: 'state', payload: { key, value: value ?? null } }, listAgentNames(watchers))
}

/** Returns the recipients. */
export function sendMessage(run: TeamContext, actor: Actor, message: Post): string[] {
  const { to = EVERYONE, type = MAIL } = message
  const recipients =
    to === EVERYONE ? listBroadcastRecipients(run, actor.name, type) : [resolveRecipient(run, actor.name, to)]
  postMessage(run, actor, message, recipients)
  return recipients
}

/** Each handler gets all of its messages in one conversation, in order, so that many cost little more than one. */
export function scheduleHandlers(parent: Parent, { triggeredHandlers }: Actor): void {
  for (const [index, [agent, messages]] of [...triggeredHandlers].entries()) {
    const title = messages.length > 1 ? `handle ${messages.length} messages` : `handle "${messages[0]?.type}"`
    parent.children ??= []
    parent.children.push({ id: `${messages[0]?.id}:${index + 1}`, agent, title, opening: { type: 'mail', messages } })
  }
}

function postMessage(
  run: TeamContext,
  actor: Actor,
  { to = EVERYONE, type = MAIL, payload = null }: Post,
  recipients: string[],
): void {
  const { config, team } = run
  if (team.state.posted >= LIMITS.messages)
    throw createCommandError(`The run has reached its limit of ${LIMITS.messages} messages.`)
  if (actor.depth > LIMITS.messageHops)
    throw createCommandError(
      `${LIMITS.messageHops} handlers in a row have each woken another, which looks like a loop.`,
    )
  const codeAgents = listAgentNames(
    config.manifest.agents.filter(({ name, backend }) => backend === 'code' && recipients.includes(name)),
  )
  const boxes = recipients.filter((name) => !codeAgents.includes(name))
  if (boxes.length > 0) assertStateCapacity(run, payload)

  const message = { id: `message-${team.state.posted + 1}`, from: actor.name, to, type, payload, timestamp: Date.now() }
  team.applyChange({ type: 'post', message, boxes }, actor.task)
  for (const name of codeAgents) actor.triggeredHandlers.getOrInsert(name, []).push(message)
}

function listBroadcastRecipients(run: TeamContext, sender: string, type: string): string[] {
  const { agents } = run.config.manifest
  const subscribers = listAgentNames(
    agents.filter(({ subscribe }) => subscribe?.includes(type) || subscribe?.includes(EVERYONE)),
  )
  const hasMailbox = (name: string): boolean =>
    (agents.find((agent) => agent.name === name)?.backend ?? 'llm') === 'llm'
  const recipients = type === MAIL ? [...subscribers, ...listTeammates(run, sender).filter(hasMailbox)] : subscribers
  return [...new Set(recipients)].filter((name) => name !== sender)
}

function resolveRecipient(run: TeamContext, sender: string, to: string): string {
  const teammates = listTeammates(run, sender)
  if (teammates.includes(to)) return to
  if (sender === USER_SENDER && run.plan.graph.some((node) => node.id === to)) return getTaskMailboxId(to)
  if (teammates.length === 0)
    throw createCommandError('You are in no team. Whoever started you can add you to one with TeamCreate.')
  throw createCommandError(
    `${formatNames([to])} is in no team of yours.${formatSuggestion(to, teammates)} You can write to ${formatNames(teammates)}.`,
  )
}

/** The roster is a group from the start. The user and the engine can reach every group. */
function listTeammates({ config, team }: TeamContext, name: string): string[] {
  const roster = listAgentNames(getRoster(config.manifest))
  const groups = [roster, ...team.state.groups.values().map(({ members }) => members)]
  const reachesAll = name === USER_SENDER || name === ENGINE_SENDER
  return [...new Set(groups.filter((members) => reachesAll || members.includes(name)).flat())]
}
