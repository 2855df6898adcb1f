import { dirname, resolve } from 'node:path'
import { z } from 'zod'
import {
  type MCPHttpOptions,
  type MCPOptions,
  type MCPStdioOptions,
  resolveSettings,
} from '../../activities/tools/mcp/options.ts'
import type { Awaitable } from '../../common/util/async.ts'
import { isRecord } from '../../common/util/fields.ts'
import { formatNames, formatSuggestion } from '../../common/util/text.ts'
import { checkShape, ignoreNullFields, partialObject } from '../../platform/check-shape.ts'
import { selectSecretValues } from '../../platform/secrets.ts'
import { createInvalidFileError, withFileContext } from '../../worker/config/read-file.ts'

const names = z.array(z.string())
const count = z.int32().positive()

/** An `mcpServers` entry as a file holds it. `resolveSettings` validates the fields of its transport in full. */
export const serverSchema = ignoreNullFields(
  partialObject({
    type: z.enum(['stdio', 'http', 'streamable-http']),
    command: z.string(),
    args: names,
    env: z.looseObject({}),
    cwd: z.string(),
    url: z.string(),
    headers: z.looseObject({}),
    namePrefix: z.string(),
    requestTimeoutMs: count,
    trustAnnotations: z.boolean(),
    readOnly: names,
    idempotent: names,
    sessions: z.enum(['per-run', 'shared', 'stateless']),
    maxSessions: count,
    secrets: names,
  } satisfies Record<keyof MCPStdioOptions | keyof MCPHttpOptions, z.ZodType>),
)

export interface GrantedServer {
  name: string
  options: MCPOptions
  /** Indexes into `team.agents` of the agents that receive this server's tools. */
  agents: number[]
}

export function withServerContext<Result>(name: string, execute: () => Awaitable<Result>): Promise<Result> {
  return withFileContext(`MCP server ${formatNames([name])}`, execute)
}

/** Extracts the file-only `mcpServers` fields from the team `value`. Unreferenced servers are not validated. */
export async function extractServers(
  path: string,
  value: unknown,
  topLevelServers?: unknown,
): Promise<{ team: unknown; servers: GrantedServer[] }> {
  if (!isRecord(value) || !Array.isArray(value.agents)) return { team: value, servers: [] }
  for (const config of [value, ...value.agents]) assertKnownFields(config)
  const { mcpServers: teamServers, ...team } = value
  if (teamServers && topLevelServers)
    throw createInvalidFileError('it has "mcpServers" both in and beside "team". Keep one.')
  const declared = teamServers ?? topLevelServers ?? {}
  if (!isRecord(declared)) throw createInvalidFileError('"mcpServers" must map names to servers.')

  const agents = value.agents.map((agent) => extractGrants(agent, Object.keys(declared)))
  const servers: GrantedServer[] = []
  for (const [name, entry] of Object.entries(declared)) {
    const agentIndexes = agents.flatMap(({ grants }, index) => (grants.includes(name) ? [index] : []))
    if (agentIndexes.length === 0) continue
    servers.push({
      name,
      agents: agentIndexes,
      options: await withServerContext(name, () => buildServerOptions(path, name, entry)),
    })
  }
  return { team: { ...team, agents: agents.map(({ agent }) => agent) }, servers }
}

/** Throws if `config` has a misspelling of `mcpServers`. `checkTeam` does not know that field, so cannot suggest it. */
function assertKnownFields(config: unknown): void {
  for (const key of Object.keys(isRecord(config) ? config : {})) {
    const hint = key !== 'mcpServers' && formatSuggestion(key, ['mcpServers'])
    if (hint) throw createInvalidFileError(`it has the unknown field ${formatNames([key])}.${hint}`)
  }
}

function extractGrants(value: unknown, declared: string[]): { agent: unknown; grants: string[] } {
  if (!isRecord(value)) return { agent: value, grants: [] }
  const { mcpServers = [], ...agent } = value
  const subject = `the agent ${formatNames([String(agent.name)])}`
  const grants = names.safeParse(mcpServers).data
  if (!grants) throw createInvalidFileError(`${subject} needs "mcpServers" to be a list of server names.`)
  const unknown = grants.filter((name) => !declared.includes(name))
  if (unknown.length > 0) {
    const known = formatNames(declared) || 'none'
    throw createInvalidFileError(
      `${subject} names the MCP server ${formatNames(unknown)}, but the file declares ${known}.${formatSuggestion(unknown[0] ?? '', declared)}`,
    )
  }
  return { agent, grants }
}

function buildServerOptions(path: string, name: string, entry: unknown): MCPOptions {
  const { expanded, usedValues } = expandVariables(entry)
  const checked = checkShape(serverSchema, expanded, 'INVALID_CONFIG', 'it')
  const { namePrefix = name, secrets = [], ...settings } = resolveSettings(checked)
  const usedVariables = Object.entries(process.env).filter(([, value = '']) => usedValues.includes(value))
  const secretValues = selectSecretValues(Object.fromEntries(usedVariables))
  const options = { ...settings, namePrefix, secrets: [...secrets, ...secretValues] }
  return 'command' in options ? { ...options, cwd: resolve(dirname(path), options.cwd ?? '.') } : options
}

const VARIABLE_REFERENCE = /\$(\$?)\{([^}]*)\}/g

/** Expands `${NAME}` and `${NAME:-default}` in every string of `value`. `usedValues` lists the environment values read. */
function expandVariables(value: unknown): { expanded: unknown; usedValues: string[] } {
  const usedValues: string[] = []

  function resolveReference(reference: string, escaped: string, body: string): string {
    if (escaped) return reference.slice(1)
    const [, name, fallback] = /^([A-Za-z_]\w*)(?::-(.*))?$/s.exec(body) ?? []
    if (!name)
      throw createInvalidFileError(`a reference must be \${NAME} or \${NAME:-default}. Write $\${ for a plain \${.`)
    const variable = process.env[name]
    if (variable) usedValues.push(variable)
    const text = variable || fallback
    if (text === undefined)
      throw createInvalidFileError(`it needs the environment variable ${name}, which is empty or not set.`)
    return text
  }

  function expandValue(nested: unknown): unknown {
    if (typeof nested === 'string') return nested.replace(VARIABLE_REFERENCE, resolveReference)
    if (Array.isArray(nested)) return nested.map(expandValue)
    return isRecord(nested)
      ? Object.fromEntries(Object.entries(nested).map(([key, item]) => [key, expandValue(item)]))
      : nested
  }

  return { expanded: expandValue(value), usedValues }
}
