import type { TeamCommandCall } from '../../common/protocol/agent-activity.ts'
import type { PromptPart } from '../../common/protocol/output-refs.ts'
import type { Child, ConversationState } from '../../common/protocol/run-snapshot.ts'
import { getRoster, listAgentNames, type TeamManifest } from '../../common/protocol/team-manifest.ts'
import type { TeamCommand } from '../../common/team/commands.ts'
import { formatMemoryValue, summarizeMemory } from '../../common/team/memory-summary.ts'
import type { BoardItem, Group } from '../../common/team/team-state.ts'
import { FermataError } from '../../common/util/errors.ts'
import { formatNames, formatSuggestion } from '../../common/util/text.ts'
import type { ConversationSpec } from '../agent/conversation-store.ts'
import {
  type Actor,
  assertStateCapacity,
  createActor,
  createCommandError,
  scheduleHandlers,
  sendMessage,
  type TeamContext,
  writeMemory,
} from './messaging.ts'
import { ENGINE_SENDER, USER_SENDER } from './team-state-manager.ts'

type CommandOf<Kind> = Extract<TeamCommand, { act: Kind }>

const FINAL_BOARD_STATUSES: BoardItem['status'][] = ['completed', 'failed', 'cancelled']

/**
 * Executes one turn's team commands. Each change and its tool result are made in the same workflow task, so no crash
 * can lose or repeat one.
 */
export function executeTeamCommands(
  run: TeamContext,
  conversation: ConversationState,
  spec: ConversationSpec,
  calls: TeamCommandCall[],
): void {
  const actor = createActor(spec)
  const children: Child[] = []
  for (const { call, id, act: command } of calls) {
    const startedAt = Date.now()
    const result = { type: 'result', call, output: '', durationMs: 0, startedAt } as const
    try {
      if (command.act === 'spawn') {
        const { isTakeover } = conversation
        children.push({ ...buildChild(run, spec, command), id: `${spec.id}:${id}`, call, startedAt, isTakeover })
      } else {
        conversation.add.push({ ...result, parts: executeTeamCommand(run, actor, spec, command) })
      }
    } catch (error) {
      if (!(error instanceof FermataError)) throw error
      conversation.add.push({ ...result, output: error.message, isError: true })
    }
  }
  if (children.length > 0) conversation.children = children
  scheduleHandlers(conversation, actor)
  run.team.onBackgroundWork?.()
}

function executeTeamCommand(
  run: TeamContext,
  actor: Actor,
  spec: ConversationSpec,
  command: Exclude<TeamCommand, { act: 'spawn' }>,
): PromptPart[] {
  const { memory, board } = run.team.state
  switch (command.act) {
    case 'write': {
      const key = `${actor.name}/${command.key}`
      writeMemory(run, actor, { ...command, key })
      return [`Saved as ${key}.`]
    }
    case 'read': {
      const entry = memory.get(command.key) ?? memory.get(`${actor.name}/${command.key}`)
      if (!entry)
        throw createCommandError(`Memory has no key ${formatNames([command.key])}. MemoryList shows what it has.`)
      return [entry.quote ?? formatMemoryValue(entry.value)]
    }
    case 'summary': {
      const summary = summarizeMemory([...memory].filter(([key]) => key.startsWith(command.prefix ?? '')))
      return summary.length > 0 ? summary : ['Nothing is there.']
    }
    case 'post':
      return [`Sent to ${formatNames(sendMessage(run, actor, command)) || 'nobody, since you have no teammates'}.`]
    case 'read_mail': {
      const hasMessages = run.team.listNonEmptyMailboxes(spec).length > 0
      return [hasMessages ? 'Your new messages follow.' : 'There are no new messages.']
    }
    case 'group':
      return [JSON.stringify(createGroup(run, actor, command))]
    case 'create_item': {
      const { subject, description } = command
      const item: BoardItem = { id: String(board.size + 1), subject, description, status: 'pending' }
      return [JSON.stringify(putBoardItem(run, actor, item))]
    }
    case 'update_item':
      return [JSON.stringify(updateBoardItem(run, actor, command))]
    case 'list_items': {
      const { status, owner } = command
      const isMatch = (item: BoardItem): boolean =>
        (status ?? item.status) === item.status && (owner ?? item.owner) === item.owner
      return [JSON.stringify([...board.values().filter(isMatch)])]
    }
  }
}

function createGroup(run: TeamContext, actor: Actor, { name, members }: CommandOf<'group'>): Group {
  if (run.team.state.groups.has(name)) throw createCommandError(`There is a team named ${formatNames([name])} already.`)
  const leader = run.config.manifest.defaultLeader ?? actor.name
  const group = { name, leader, members: [...new Set([leader, actor.name, ...members])] }
  assertStateCapacity(run, group)
  run.team.applyChange({ type: 'group', group }, actor.task)
  return group
}

function updateBoardItem(run: TeamContext, actor: Actor, { act: _, ...changes }: CommandOf<'update_item'>): BoardItem {
  const item = run.team.state.board.get(changes.id)
  if (!item)
    throw createCommandError(
      `There is no task ${formatNames([changes.id])} on the board. TaskList shows what there is.`,
    )
  if (FINAL_BOARD_STATUSES.includes(item.status) && (changes.status ?? item.status) !== item.status)
    throw createCommandError(
      `invalidStatusTransition: task ${item.id} is ${item.status}, which is final. Create a new task.`,
    )
  return putBoardItem(run, actor, { ...item, ...changes })
}

function putBoardItem(run: TeamContext, { task }: Actor, item: BoardItem): BoardItem {
  assertStateCapacity(run, item)
  run.team.applyChange({ type: 'board', item }, task)
  return item
}

/** A sub-agent has an `address` of its own. A delegate has none, and keeps its name. */
function buildChild(run: TeamContext, { chain }: ConversationSpec, command: CommandOf<'spawn'>): Omit<Child, 'id'> {
  const { agent, prompt, title, address } = command
  if (address === undefined) assertCanDelegate(run.config.manifest, chain, agent)
  else if (isAddressTaken(run, address))
    throw createCommandError(`The name ${formatNames([address])} is taken. Give the sub-agent another.`)
  return { agent, title, address: address ?? agent, opening: { type: 'prompt', parts: [prompt] } }
}

function assertCanDelegate(manifest: TeamManifest, chain: string[], agent: string): void {
  const roster = listAgentNames(getRoster(manifest))
  if (!roster.includes(agent))
    throw createCommandError(
      `There is no agent ${formatNames([agent])}.${formatSuggestion(agent, roster)} The agents are ${formatNames(roster)}.`,
    )
  if (agent === chain.at(-1)) throw createCommandError('You cannot delegate to yourself.')
  if (chain.includes(agent))
    throw createCommandError(`"${agent}" is waiting for this work, so delegating to it would be a cycle.`)
  if (chain.length > manifest.maxDelegationDepth)
    throw createCommandError(
      `Delegation has reached its depth limit of ${manifest.maxDelegationDepth}. Do this yourself.`,
    )
}

function isAddressTaken({ config, plan }: TeamContext, address: string): boolean {
  const names = [USER_SENDER, ENGINE_SENDER, ...listAgentNames(config.manifest.agents)]
  return names.includes(address) || plan.graph.some((node) => node.id === address)
}
