import { isDeepStrictEqual } from 'node:util'
import { z } from 'zod'
import { checkPlanArtifact, type PlanArtifact } from '../../common/protocol/plan-artifact.ts'
import { buildGraph } from '../../common/tasks/graph.ts'
import { checkTaskSpecs, resolveAssignees, type TaskSpec } from '../../common/tasks/task-spec.ts'
import { isRecord } from '../../common/util/fields.ts'
import { formatNames } from '../../common/util/text.ts'
import { checkShape, ignoreNullFields, partialObject } from '../../platform/check-shape.ts'
import { checkTeam } from '../../worker/config/check-config.ts'
import type { AgentConfig, FermataOptions, TeamConfig } from '../../worker/config/config.ts'
import { createInvalidFileError, withFileContext } from '../../worker/config/read-file.ts'
import { loadSettings } from '../../worker/config/settings-file.ts'
import { Registry } from '../../worker/registry.ts'
import { createUsageError } from '../errors.ts'
import type { OverrideFlags } from '../flags.ts'
import { readValue } from './formats.ts'
import { extractServers, type GrantedServer } from './mcp-servers.ts'
import {
  applyCoordinatorFile,
  applyOrchestratorFile,
  buildOrchestrator,
  resolveCoordinatorPaths,
  resolvePathField,
} from './overrides.ts'

export interface TeamFile {
  path: string
  team: TeamConfig
  orchestrator: FermataOptions
  /** The team's MCP servers. Their tools are not in `team` until `withConnectedTeams` connects them. */
  servers: GrantedServer[]
}

const section = z.custom<object>(isRecord, 'Expected an object')
const sectionsSchema = ignoreNullFields(
  partialObject({ team: section, orchestrator: section, mcpServers: section, tasks: z.array(z.unknown()) }),
)

type Sections = z.output<typeof sectionsSchema>

/** Also accepts a tasks file, and ignores its `tasks`. */
export async function readTeamFile(path: string, flags: OverrideFlags = {}): Promise<TeamFile> {
  return buildTeamFile(path, await readSections(path), flags)
}

/** `--team` replaces both the file's team and its orchestrator, so that resuming needs only that file. */
export async function readTasksFile(
  path: string,
  flags: OverrideFlags & { team?: string },
): Promise<TeamFile & { tasks: TaskSpec[] }> {
  const teamPath = flags.team
  const sections = await readSections(path)
  const teamFile = await (teamPath ? readTeamFile(teamPath, flags) : buildTeamFile(path, sections, flags))
  return withFileContext(path, () => {
    if (!sections.tasks)
      throw createInvalidFileError('it needs "tasks": a list of { title, description, assignee, dependsOn }.')
    const ignored = teamPath && (['orchestrator', 'mcpServers'] as const).find((section) => sections[section])
    if (ignored) throw createInvalidFileError(`its "${ignored}" would be ignored with --team. Move it to ${teamPath}.`)
    const tasks = checkTaskSpecs(sections.tasks)
    buildGraph(tasks)
    const agentNames = teamFile.team.agents.map((agent) => agent.name)
    resolveAssignees(tasks, agentNames)
    return { ...teamFile, tasks }
  })
}

/** A worker has one orchestrator. Merging several would give one team the API keys and permissions of another. */
export async function readTeamFiles(
  paths: string[],
  flags: OverrideFlags = {},
): Promise<{ files: TeamFile[]; orchestrator: FermataOptions }> {
  const files: TeamFile[] = []
  for (const path of paths) files.push(await readTeamFile(path, flags))
  const orchestrator = files[0]?.orchestrator ?? {}
  for (const file of files) {
    const fields = Object.keys({ ...orchestrator, ...file.orchestrator }) as (keyof FermataOptions)[]
    const differing = fields.filter((field) => !isDeepStrictEqual(orchestrator[field], file.orchestrator[field]))
    if (differing.length > 0) {
      throw createUsageError(
        `${paths[0]} and ${file.path} differ in the orchestrator's ${formatNames(differing)}, and a worker has one orchestrator. Make them equal, move those settings to the agents, or run two workers.`,
      )
    }
    const firstWithName = files.find((other) => other.team.name === file.team.name)
    if (firstWithName !== file) {
      throw createUsageError(
        `${firstWithName?.path} and ${file.path} both name their team "${file.team.name}". Rename one.`,
      )
    }
  }
  return { files, orchestrator }
}

/** Builds `team` in a temporary registry, to throw for a missing model, API key or tool before Temporal starts. */
export function assertTeamBuilds(team: TeamConfig, orchestrator: FermataOptions): void {
  new Registry(orchestrator).addTeam(team)
}

async function readSections(path: string): Promise<Sections> {
  const value = await readValue(path)
  if (Array.isArray(value)) return { tasks: value }
  if (isRecord(value) && ('agents' in value || 'name' in value)) return { team: value }
  return withFileContext(path, () => checkShape(sectionsSchema, value, 'INVALID_FILE', 'its content'))
}

async function buildTeamFile(path: string, sections: Sections, flags: OverrideFlags): Promise<TeamFile> {
  const file = await applyOverrides(await withFileContext(path, () => parseSections(path, sections)), flags)
  // A team may reference the tools of its MCP servers, so `withConnectedTeams` checks such a team after connecting.
  if (file.servers.length === 0) await withFileContext(path, () => assertTeamBuilds(file.team, file.orchestrator))
  return file
}

async function parseSections(
  path: string,
  { team: rawTeam, orchestrator = {}, mcpServers }: Sections,
): Promise<TeamFile> {
  if (!rawTeam) throw createInvalidFileError('it defines no team. Give { name, agents }, alone or under "team".')
  const { team, servers } = await extractServers(path, rawTeam, mcpServers)
  checkTeam(team)
  return {
    path,
    servers,
    team: resolveTeamPaths(team, path),
    orchestrator: await buildOrchestrator(orchestrator, path),
  }
}

function resolveTeamPaths(team: TeamConfig, path: string): TeamConfig {
  const resolveAgentPaths = (agent: AgentConfig): AgentConfig => ({
    ...resolvePathField(agent, 'cwd', path),
    backend: agent.backend && resolvePathField(agent.backend, 'cwd', path),
  })
  const consultants = team.consultants?.map(resolveAgentPaths)
  return { ...resolveCoordinatorPaths(team, path), agents: team.agents.map(resolveAgentPaths), consultants }
}

async function applyOverrides(file: TeamFile, flags: OverrideFlags): Promise<TeamFile> {
  let { team, orchestrator } = file
  if (flags.coordinator) team = await applyCoordinatorFile(team, flags.coordinator)
  if (flags.orchestrator) orchestrator = await applyOrchestratorFile(orchestrator, flags.orchestrator)
  if (flags.settings) orchestrator = { ...orchestrator, settings: await loadSettings(flags.settings) }
  return { ...file, team, orchestrator }
}

export async function readPlanFile(path: string, team: TeamConfig): Promise<PlanArtifact> {
  const value = await readValue(path)
  const agentNames = team.agents.map((agent) => agent.name)
  return withFileContext(path, () => {
    const plan = checkPlanArtifact(value)
    resolveAssignees(plan.tasks, agentNames)
    return plan
  })
}
