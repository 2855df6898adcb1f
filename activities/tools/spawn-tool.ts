import { z } from 'zod'
import { defineTool, type Tool, type ToolContext } from './define-tool.ts'
import { defineTeamTool, SPAWN_TOOL } from './team-tools.ts'

/** A sub-agent definition. A sub-agent has a subset of its parent's tools, and cannot spawn agents. */
export interface SubagentType {
  name: string
  /** Tells the parent's model when to select this type. */
  description: string
  systemPrompt: string
  /** Restricts the sub-agent to these tools of its parent. */
  tools?: string[]
  disallowedTools?: string[]
  /** Default 10. */
  maxTurns?: number
  /** Overrides the model name. The parent's endpoint is used. */
  model?: string
}

export interface SpawnRequest extends Omit<SubagentType, 'name' | 'tools' | 'disallowedTools'> {
  type: string
  prompt: string
  /** The tools granted to the sub-agent. */
  tools: Tool[]
}

/** Runs a sub-agent externally and returns its output. It is a side effect, outside the run's gates and budget. */
export type Spawner = (request: SpawnRequest, context: ToolContext) => string | Promise<string>

const READ_ONLY_TOOLS = ['file_read', 'glob', 'grep']

export const BUILT_IN_TYPES: SubagentType[] = [
  {
    name: 'Explore',
    description: 'Surveys code and files, and reports what is where.',
    systemPrompt:
      'You survey a body of code or files for another agent. Search widely, read what matters, and change nothing. Report what you found, with paths.',
    tools: READ_ONLY_TOOLS,
  },
  {
    name: 'Plan',
    description: 'Designs a change as an architect would, without making it.',
    systemPrompt:
      'You are an architect who plans a change for another agent. Read the code it touches, and change nothing. Give the steps in order, the files, and the risks.',
    tools: READ_ONLY_TOOLS,
  },
]

export function formatSubagentName(parent: string, type: string): string {
  return `${parent}/${type}`
}

export function createSpawnTool(
  parent: string,
  types: SubagentType[],
  externalSpawner?: (
    type: string,
    call: { prompt: string; description: string },
    context: ToolContext,
  ) => ReturnType<Spawner>,
): Tool {
  const description = `Has a sub-agent do some work in a clean context, and gives its answer. Several calls in one turn run side by side. Its types:\n${types.map((type) => `- ${type.name}: ${type.description}`).join('\n')}`
  const inputSchema = z.object({
    prompt: z.string().min(1).describe('All that it needs to know'),
    description: z.string().max(200).describe('A few words on the work'),
    subagent_type: z.enum(types.map((type) => type.name)),
    name: z.string().trim().min(1).max(64).optional().describe('What teammates call it. Default: its type'),
  })
  if (externalSpawner) {
    return defineTool({
      name: SPAWN_TOOL,
      description,
      inputSchema,
      execute: ({ subagent_type, prompt, description }, context) =>
        externalSpawner(subagent_type, { prompt, description }, context),
    }) as Tool
  }
  return defineTeamTool(SPAWN_TOOL, description, inputSchema, (input) => ({
    act: 'spawn',
    agent: formatSubagentName(parent, input.subagent_type),
    prompt: input.prompt,
    title: input.description,
    address: input.name ?? input.subagent_type,
  }))
}
