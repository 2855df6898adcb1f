import { z } from 'zod'
import type { Json } from '../../../../common/conversation/messages.ts'
import type { MemoryView } from '../../../../common/protocol/history-reader.ts'
import { checkPost, checkWrite, type Publication } from '../../../../common/team/commands.ts'
import { toJsonValue } from '../../../../platform/json-value.ts'
import { maskJson, maskSecrets } from '../../../../platform/secrets.ts'
import type { Blackboard } from '../../../callbacks/callback-types.ts'
import { checkMemoryValue } from '../../../memory/memory-store.ts'
import { defineTool, type Tool, type ToolConfig, type ToolContext } from '../../../tools/define-tool.ts'
import type { AgentActivityContext } from '../../activity-context.ts'
import { formatValue, type ToolOutcome } from '../../tool-calls/tool-outcome.ts'
import {
  getCurrentMessage,
  getPendingWrites,
  HANDLE_TOOL,
  type HandlerOutput,
  type PendingWrite,
} from './handler-calls.ts'

export type HandlerTraits = Pick<ToolConfig<unknown>, 'readOnly' | 'idempotent' | 'consequential' | 'requireApproval'>

/** Declares a handler as a tool, so that the gates and guarantees of tools apply to it. `runHandler` executes it. */
export function declareHandlerTool(traits: HandlerTraits): Tool {
  const description = "Runs the agent's handler."
  return defineTool({ ...traits, name: HANDLE_TOOL, description, inputSchema: z.looseObject({}), execute: () => '' })
}

/** Calls the agent's `handle` with the current message. The outcome holds its masked value, writes and messages. */
export async function runHandler(activity: AgentActivityContext, context: ToolContext): Promise<ToolOutcome> {
  const { handle } = activity.agent
  if (!handle) throw new Error(`The agent "${activity.input.agent}" no longer has a handle function.`)
  const { secrets, memorySchemas } = activity.team
  const publications: Publication[] = []
  const addPublication = (check: (given: unknown) => Publication, given: object): void => {
    const publication = check(toJsonValue(given))
    // Masking could make distinct names collide.
    const names = publication.act === 'write' ? [publication.key] : [publication.type ?? '', publication.to ?? '']
    if (names.some((name) => maskSecrets(name, secrets) !== name))
      throw new Error(
        'A memory key, a message type or a recipient contains a credential, and would be stored. Use a hash of it.',
      )
    if (publication.act === 'write') publication.value = maskJson(publication.value, secrets)
    else publication.payload = maskJson(publication.payload, secrets)
    publications.push(publication)
  }
  const teamAccess = {
    state: createBlackboard(activity, publications, addPublication),
    bus: { publish: (message: object) => addPublication(checkPost, message) },
  }

  const message = structuredClone(getCurrentMessage(activity))
  const value = maskJson(toJsonValue(await handle(message, Object.assign(context, teamAccess))), secrets)
  for (const each of publications) {
    const errorMessage = each.act === 'write' && (await checkMemoryValue(memorySchemas, each))
    if (errorMessage) throw new Error(errorMessage)
  }
  const data: HandlerOutput = { publications, isJson: typeof value !== 'string' && value !== undefined }
  return { data: toJsonValue(data), output: formatValue(value), isMasked: true }
}

function createBlackboard(
  activity: AgentActivityContext,
  publications: Publication[],
  addPublication: (check: typeof checkWrite, given: object) => void,
): Blackboard {
  let view: Promise<MemoryView> | undefined
  const readMemory = (): Promise<MemoryView> => (view ??= activity.readMemory(activity.input.code?.version ?? 0))
  const earlierWrites = getPendingWrites(activity.transcript)
  const ownWrites = new Map<string, PendingWrite>()
  /** The base memory version of each key that was read. */
  const baseVersions = new Map<string, number | undefined>()
  const writeValue = (key: string, value: unknown, ttlTurns?: number): void => {
    addPublication(checkWrite, { key, value, ttlTurns })
    ownWrites.set(key, Object.assign(publications.at(-1) as PendingWrite, { basedOn: baseVersions.get(key) }))
  }
  const getValue = async (key: string): Promise<Json | undefined> => {
    const written = ownWrites.get(key) ?? earlierWrites.get(key)
    baseVersions.set(key, written ? written.basedOn : activity.input.code?.version)
    return structuredClone(written ? written.value : await (await readMemory()).get(key))
  }
  return {
    get: getValue as Blackboard['get'],
    set: (key, value, options) => writeValue(key, value, options?.ttlTurns),
    delete: (key) => writeValue(key, undefined),
    async snapshot(prefix = '') {
      const keys = [...new Set([...(await readMemory()).keys(), ...earlierWrites.keys(), ...ownWrites.keys()])]
      const entries = keys
        .filter((key) => key.startsWith(prefix))
        .map(async (key) => [key, await getValue(key)] as const)
      return Object.fromEntries((await Promise.all(entries)).filter(([, value]) => value !== undefined)) as Record<
        string,
        Json
      >
    },
  }
}
