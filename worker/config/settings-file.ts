import { existsSync, statSync } from 'node:fs'
import { extname, join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { z } from 'zod'
import { FermataError } from '../../common/util/errors.ts'
import {
  checkShape,
  ignoreNullFields,
  nonBlankString,
  type OptionalFields,
  partialObject,
} from '../../platform/check-shape.ts'
import { createInvalidFileError, readData, withFileContext } from './read-file.ts'

const FILE_NAMES = ['settings.json', 'config.toml']
const CORE_TOOLS = ['Read', 'Write', 'Edit', 'Glob', 'Grep', 'Bash']

const nonEmptyString = z.string().min(1)
const turnCount = z.int32().positive()

const settingsShape = {
  model: nonEmptyString,
  subagentModel: nonEmptyString,
  maxTurns: turnCount,
  subagentMaxTurns: turnCount,
  allowSubagentSpawn: z.boolean(),
  /** The default tools for an agent that specifies none. */
  allow: z.array(nonEmptyString),
  /** Tools denied to every agent, even one that lists them. */
  deny: z.array(nonEmptyString),
  /** The leader of a team that an agent creates. Default `self`. */
  defaultLeader: nonEmptyString,
  mailboxEnabled: z.boolean(),
}

/** The parsed contents of a settings file. */
export interface Settings extends OptionalFields<typeof settingsShape> {}

export const settingsSchema: z.ZodType<Settings> = partialObject(settingsShape)

const name = nonBlankString(200)
const toolNames = z.array(z.string())
const sectionSchema = <Shape extends z.ZodRawShape>(shape: Shape) => ignoreNullFields(partialObject(shape))

export const settingsJsonSchema = sectionSchema({
  model: name,
  agent: sectionSchema({ maxTurns: turnCount, subagentMaxTurns: turnCount, allowSubagentSpawn: z.boolean() }),
  permissions: sectionSchema({ allow: toolNames, deny: toolNames }),
})

export const configTomlSchema = sectionSchema({
  model: sectionSchema({ default: name, subagent: name }),
  agent: sectionSchema({ max_turns: turnCount, subagent_max_turns: turnCount, allow_subagent_spawn: z.boolean() }),
  tools: sectionSchema({ base_tier: z.enum(['core']), extra: toolNames }),
  team: sectionSchema({ default_leader: name, mailbox_enabled: z.boolean() }),
})

/**
 * Reads the orchestrator's `settings` from the file at `path`, or from the `settings.json` and `config.toml` in that
 * directory. A TOML file uses the `config.toml` schema, and a JSON or YAML file uses the `settings.json` schema.
 */
export async function loadSettings(path: string): Promise<Settings> {
  if (typeof path !== 'string' || !path) {
    throw new FermataError('INVALID_INPUT', 'loadSettings needs the path of a file or a directory.')
  }
  const [first = {}, second = {}] = await Promise.all(listSettingsFiles(path).map(readSettings))
  const sharedKeys = Object.keys(first).filter((key) => key in second) as (keyof Settings)[]
  const conflictingKey = sharedKeys.find((key) => !isDeepStrictEqual(ignoreOrder(first[key]), ignoreOrder(second[key])))
  if (!conflictingKey) return { ...first, ...second }
  throw createInvalidFileError(
    `${path}: ${FILE_NAMES.join(' and ')} differ on "${conflictingKey}". Keep it in one of them.`,
  )
}

function listSettingsFiles(path: string): string[] {
  if (!existsSync(path) || !statSync(path).isDirectory()) return [path]
  const filePaths = FILE_NAMES.map((fileName) => join(path, fileName)).filter(existsSync)
  if (filePaths.length > 0) return filePaths
  throw createInvalidFileError(`${path} contains no ${FILE_NAMES.join(' or ')}.`)
}

async function readSettings(path: string): Promise<Settings> {
  const content = await readData(path)
  const parse = extname(path).toLowerCase() === '.toml' ? parseConfigToml : parseSettingsJson
  const settings = await withFileContext(path, () => parse(content))
  return Object.fromEntries(Object.entries(settings).filter(([, setting]) => setting !== undefined))
}

function parseSettingsJson(content: unknown): Settings {
  const { model, agent, permissions } = checkShape(settingsJsonSchema, content, 'INVALID_FILE', 'The file')
  return { model, ...agent, ...permissions }
}

function parseConfigToml(content: unknown): Settings {
  const { model, agent, tools = {}, team } = checkShape(configTomlSchema, content, 'INVALID_FILE', 'The file')
  const { base_tier, extra } = tools
  return {
    model: model?.default,
    subagentModel: model?.subagent,
    maxTurns: agent?.max_turns,
    subagentMaxTurns: agent?.subagent_max_turns,
    allowSubagentSpawn: agent?.allow_subagent_spawn,
    allow: base_tier ? [...new Set([...CORE_TOOLS, ...(extra ?? [])])] : extra,
    defaultLeader: team?.default_leader,
    mailboxEnabled: team?.mailbox_enabled,
  }
}

function ignoreOrder(setting: unknown): unknown {
  return Array.isArray(setting) ? new Set(setting) : setting
}
