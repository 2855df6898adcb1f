import type { RunSpec } from '../../client/runs/start-run.ts'
import { FermataError } from '../../common/util/errors.ts'
import { isRecord } from '../../common/util/fields.ts'
import { pick } from '../team-builder/build-models.ts'
import { checkTeam } from './check-config.ts'
import type { AgentConfig, FermataOptions, TeamConfig } from './config.ts'

const OVERRIDABLE_KEYS = {
  modelRouting: true,
  coordinator: true,
  executionRouter: true,
  executionRouting: true,
  recovery: true,
  verdictSchema: true,
  consultants: true,
  alternateModels: true,
}

/** Per-run team settings, also required by `restore`. `consultants` and `alternateModels` extend the team's lists. */
export type Overrides = Pick<TeamConfig, keyof typeof OVERRIDABLE_KEYS>

export function splitOverrides<Options extends Overrides>(
  options: Options,
): [Overrides, Omit<Options, keyof Overrides>] {
  const rest = Object.fromEntries(Object.entries(options).filter(([key]) => !(key in OVERRIDABLE_KEYS)))
  return [pick(options, OVERRIDABLE_KEYS), rest as Options]
}

export function applyOverrides(team: TeamConfig, overrides: Overrides, orchestrator: FermataOptions): TeamConfig {
  // A worker reports a missing alternate model itself, so `alternateModels` does not change the team name.
  const overriddenKeys = Object.keys(overrides).filter((key) => key !== 'alternateModels')
  const name =
    overriddenKeys.length > 0 ? `${team.name.slice(0, 80)} with ${overriddenKeys.sort().join(', ')}` : team.name
  const config = { ...team, ...overrides, name }
  checkTeam(config)
  const gate = (team.recovery ?? orchestrator.recovery)?.onPlanPatch
  if (gate && config.recovery && overrides.recovery) {
    if ((overrides.recovery.onPlanPatch ?? gate) !== gate)
      throw new FermataError(
        'INVALID_INPUT',
        "A run cannot replace its team's onPlanPatch. Leave it out of the run's recovery.",
      )
    config.recovery = { ...overrides.recovery, onPlanPatch: gate }
  }
  if (overrides.consultants) config.consultants = [...(team.consultants ?? []), ...overrides.consultants]
  if (overrides.alternateModels)
    config.alternateModels = [...(team.alternateModels ?? []), ...overrides.alternateModels]
  checkTeam(config)
  return config
}

/** A run records only names, so each judge or proposer passed as a config is added to `overrides.consultants`. */
export function replaceMembersWithNames(
  spec: RunSpec<string | AgentConfig>,
  team: TeamConfig | undefined,
  overrides: Overrides,
): RunSpec {
  const knownMembers = new Set([
    ...(team?.agents ?? []),
    ...(team?.consultants ?? []),
    ...(overrides.consultants ?? []),
  ])
  const registerMember = (member: string | AgentConfig): string => {
    if (typeof member === 'string' || !isRecord(member)) return member as string
    if (!knownMembers.has(member)) overrides.consultants = [...(overrides.consultants ?? []), member]
    knownMembers.add(member)
    return member.name
  }
  const replaceMembers = <Parent>(parent: Parent, key: string): Parent => {
    const members = isRecord(parent) ? parent[key] : undefined
    return Array.isArray(members) ? { ...parent, [key]: members.map(registerMember) } : parent
  }
  const { agent, consensus, tasks } = spec
  return {
    ...replaceMembers(spec, 'verifyJudges'),
    agent: agent && registerMember(agent),
    consensus: replaceMembers(replaceMembers(consensus, 'judges'), 'coProposers'),
    tasks: Array.isArray(tasks)
      ? tasks.map((task) => (task?.verify ? { ...task, verify: replaceMembers(task.verify, 'judges') } : task))
      : tasks,
  } as RunSpec
}
