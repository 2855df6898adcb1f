// The agent definitions of every engine. Also bundled into a Temporal workflow, so it imports only types.
import type { Task } from './workloads.ts'

export const MODEL = 'bench'
export const SYSTEM_PROMPT = 'Do the task you are given.'
export const MAX_TURNS = 200
export const MAX_CONCURRENCY = 100

const parameters = {
  type: 'object',
  properties: { key: { type: 'string' }, chars: { type: 'number' } },
  required: ['key', 'chars'],
  additionalProperties: false,
}

interface ToolSpec {
  name: string
  description: string
  parameters: typeof parameters
  readOnly: boolean
}

/** The tools of each agent. */
export const AGENTS: Record<string, ToolSpec[]> = {
  reader: [{ name: 'read', description: 'Read a record.', parameters, readOnly: true }],
  writer: [{ name: 'write', description: 'Change a record.', parameters, readOnly: false }],
  talker: [],
}

export function mapAgents<Agent>(build: (name: string, tools: ToolSpec[]) => Agent): Record<string, Agent> {
  return Object.fromEntries(Object.entries(AGENTS).map(([name, tools]) => [name, build(name, tools)]))
}

/** `outputs` holds the answers so far, by title. */
export function buildPrompt(task: Task, outputs: Record<string, string>): string {
  return [task.title, task.description, ...task.dependsOn.map((title) => outputs[title])].join('\n\n')
}
