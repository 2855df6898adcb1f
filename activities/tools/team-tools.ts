import { z } from 'zod'
import type { Json } from '../../common/conversation/messages.ts'
import type { TeamCommand } from '../../common/team/commands.ts'
import { BOARD_STATUSES, countChars } from '../../common/team/team-state.ts'
import { LIMITS } from '../../common/util/limits.ts'
import { checkMemoryValue } from '../memory/memory-store.ts'
import { defineTool, type TeamTool, type Tool } from './define-tool.ts'
import type { Schema } from './schema.ts'

export const SPAWN_TOOL = 'Agent'
export const DELEGATE_TOOL = 'delegate_to_agent'
export const MAIL_TOOLS = ['TeamCreate', 'SendMessage', 'ReadMessages']
const MEMORY_TOOLS = ['MemoryWrite', 'MemoryRead', 'MemoryList']
export const TEAM_TOOL_NAMES = [
  SPAWN_TOOL,
  DELEGATE_TOOL,
  'TaskCreate',
  'TaskUpdate',
  'TaskList',
  ...MAIL_TOOLS,
  ...MEMORY_TOOLS,
]

const name = z.string().trim().min(1).max(200)
const key = z.string().min(1).max(200)
// `max` would appear in the JSON Schema, and llama.cpp cannot compile a grammar for such a large bound.
const longText = z
  .string()
  .refine(({ length }) => length <= LIMITS.teamValueChars, `At most ${LIMITS.teamValueChars} characters`)
const status = z.enum(BOARD_STATUSES)

/** Defines a team tool. It is `readOnly` because the workflow applies the command from `toCommand` exactly once. */
export function defineTeamTool<Input>(
  toolName: string,
  description: string,
  inputSchema: Schema<Input>,
  toCommand: (input: Input) => TeamCommand,
): TeamTool {
  return {
    ...defineTool({ name: toolName, description, inputSchema, readOnly: true, execute: () => '' }),
    toCommand,
  } as TeamTool
}

const FIXED_TOOLS = [
  defineTeamTool(
    'TaskCreate',
    "Adds a task to the team's board, and gives it back with its id.",
    z.object({ subject: z.string().min(1).max(LIMITS.titleChars), description: longText.optional() }),
    (input) => ({ act: 'create_item', ...input }),
  ),
  defineTeamTool(
    'TaskUpdate',
    'Changes a task on the board. Completed, failed and cancelled are final.',
    z.object({
      id: z.coerce.string<string>(),
      status: status.optional(),
      owner: name.optional(),
      output: longText.optional(),
    }),
    (input) => ({ act: 'update_item', ...input }),
  ),
  defineTeamTool(
    'TaskList',
    'Lists the tasks on the board.',
    z.object({ status: status.optional(), owner: name.optional() }),
    (input) => ({
      act: 'list_items',
      ...input,
    }),
  ),
  defineTeamTool(
    'TeamCreate',
    'Makes a team of you and the named agents or sub-agents, who can then send each other messages.',
    z.object({ name, members: z.array(name).max(200) }),
    (input) => ({ act: 'group', ...input }),
  ),
  defineTeamTool(
    'SendMessage',
    'Sends a message to a teammate by name, or to all of them with "*". It does not wait for a reply.',
    z.object({
      to: name,
      message: longText.min(1),
      type: name.optional().describe('Only for an agent that expects a type'),
    }),
    ({ to, message, type }) => ({ act: 'post', to, type, payload: message }),
  ),
  defineTeamTool(
    'ReadMessages',
    'Fetches the messages that teammates have sent you since you last had any.',
    z.object({}),
    () => ({
      act: 'read_mail',
    }),
  ),
  defineTeamTool(
    'MemoryRead',
    "Reads one key of the team's shared memory, in full.",
    z.object({ key: z.string().max(500) }),
    (input) => ({
      act: 'read',
      ...input,
    }),
  ),
  defineTeamTool(
    'MemoryList',
    "Lists the keys of the team's shared memory, each with the start of its value.",
    z.object({ prefix: z.string().max(500).optional() }),
    (input) => ({ act: 'summary', ...input }),
  ),
]

export interface Teammates {
  /** The names of the agents that this agent can delegate to. */
  others: string[]
  memorySchemas?: Record<string, Schema>
  /** The agent's `Agent` tool, if it may spawn sub-agents. */
  spawn?: Tool
}

export function createTeamTools({ others, memorySchemas, spawn }: Teammates): Tool[] {
  const writeSchema = z
    .object({
      key,
      value: z.unknown().describe('Text, or any JSON'),
      ttlTurns: z.int().min(1).max(LIMITS.tasks).optional().describe('Forget it after this many more tasks'),
    })
    .superRefine(async (write, context) => {
      const isLarge = countChars(write.value) > LIMITS.teamValueChars
      const errorMessage = isLarge
        ? `The value passes ${LIMITS.teamValueChars} characters.`
        : await checkMemoryValue(memorySchemas, write as { key: string })
      if (errorMessage) context.addIssue(errorMessage)
    })
  return [
    ...FIXED_TOOLS,
    defineTeamTool(
      'MemoryWrite',
      "Saves a value in the team's shared memory, under your name and this key.",
      writeSchema,
      (input) => ({
        act: 'write',
        ...input,
        value: input.value as Json,
      }),
    ),
    defineTeamTool(
      DELEGATE_TOOL,
      `Has a teammate do some work in a new conversation, and gives its answer. Your teammates: ${others.join(', ')}.`,
      z.object({ target_agent: name, prompt: z.string().min(1).describe('All that it needs to know') }),
      ({ target_agent: agent, prompt }) => ({ act: 'spawn', agent, prompt, title: prompt.slice(0, 200) }),
    ),
    ...(spawn ? [spawn] : []),
  ]
}
