// Writes schemas/*.json from the schemas that validate each kind of file, so that the two cannot diverge.
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { z } from 'zod'
import { serverSchema } from '../dist/cli/files/mcp-servers.js'
import { PLAN_FIELDS } from '../dist/common/protocol/plan-artifact.js'
import { TASK_FIELDS } from '../dist/common/tasks/task-spec.js'
import { objectOf } from '../dist/common/util/fields.js'
import { evalSetSchema, gatePolicySchema } from '../dist/evaluation/schemas.js'
import { optionsSchema, teamSchema } from '../dist/worker/config/config.js'
import { configTomlSchema, settingsJsonSchema } from '../dist/worker/config/settings-file.js'

type Schema = Record<string, unknown>

const outputDirectory = join(import.meta.dirname, '../schemas')
const buildRef = (name: string) => ({ $ref: `#/definitions/${name}` })
const getProperties = (schema?: Schema) => schema?.properties as Record<string, Schema>
const withProperties = (schema: Schema | undefined, properties: object): Schema => ({
  ...schema,
  properties: { ...getProperties(schema), ...properties },
})
const withSchemaKey = (schema?: Schema) => withProperties(schema, { $schema: { type: 'string' } })

/** A custom check has no JSON Schema and so accepts any value. This makes one that requires a function reject all. */
function markFunctions({ zodSchema, jsonSchema }: { zodSchema: z.core.$ZodType; jsonSchema: object }): void {
  if (!['custom', 'function'].includes(zodSchema._zod.def.type) || !z.safeParse(zodSchema, () => {}).success) return
  if ([{}, 'text'].some((data) => z.safeParse(zodSchema, data).success)) return
  Object.assign(jsonSchema, { not: {}, description: 'A function, which only a JS or TS module can give.' })
}

function toJsonSchema(schema: z.ZodType): Schema {
  const options = { target: 'draft-7', io: 'input', unrepresentable: 'any', override: markFunctions } as const
  const { $schema, ...converted } = z.toJSONSchema(schema, options)
  return converted
}

// Converted together, so that the definitions they refer to have one set of names.
const config = toJsonSchema(z.object({ team: teamSchema, orchestrator: optionsSchema }))
const { team: teamInCode, orchestrator: orchestratorInCode } = getProperties(config)
const { agents, coordinator } = getProperties(teamInCode)
const { settings } = getProperties(orchestratorInCode)
// A task needs a `title` or an `id`.
const task = { ...objectOf(TASK_FIELDS).schema, required: [], anyOf: [{ required: ['title'] }, { required: ['id'] }] }
const tasks = { type: 'array', minItems: 1, items: task }

// MCP servers, and a path in place of the settings, are for files only.
const mcpServers = { type: 'object', additionalProperties: toJsonSchema(serverSchema) }
const team = withProperties(teamInCode, {
  agents: {
    ...agents,
    items: withProperties(agents.items as Schema, { mcpServers: toJsonSchema(z.array(z.string())) }),
  },
  mcpServers,
})
const orchestrator = withProperties(orchestratorInCode, {
  settings: {
    anyOf: [settings, { type: 'string', description: 'A settings file, or a directory that contains one.' }],
  },
})

const sections = {
  type: 'object',
  properties: { team: buildRef('team'), orchestrator, mcpServers, tasks },
  additionalProperties: false,
}
const sharedDefinitions = { definitions: config.definitions }
const teamDefinitions = { definitions: { ...(config.definitions as object), team: withSchemaKey(team) } }

const FILES = {
  team: { anyOf: [buildRef('team'), { ...withSchemaKey(sections), required: ['team'] }], ...teamDefinitions },
  tasks: { anyOf: [{ ...withSchemaKey(sections), required: ['tasks'] }, tasks], ...teamDefinitions },
  orchestrator: { ...withSchemaKey(orchestrator), ...sharedDefinitions },
  coordinator: { ...withSchemaKey(coordinator), ...sharedDefinitions },
  plan: withProperties(objectOf(PLAN_FIELDS).schema, { tasks }),
  settings: withSchemaKey(toJsonSchema(settingsJsonSchema)),
  config: withSchemaKey(toJsonSchema(configTomlSchema)),
  'eval-set': toJsonSchema(evalSetSchema),
  'eval-gate': toJsonSchema(gatePolicySchema),
}

mkdirSync(outputDirectory, { recursive: true })
for (const [name, schema] of Object.entries(FILES)) {
  const file = { $schema: 'http://json-schema.org/draft-07/schema#', title: `Fermata ${name} file`, ...schema }
  writeFileSync(join(outputDirectory, `${name}.json`), `${JSON.stringify(file, null, 2)}\n`)
}
