import type { Team } from '../../activities/team.ts'
import { BUILT_IN_NAMES } from '../../activities/tools/grants.ts'
import { FermataError } from '../../common/util/errors.ts'
import { isRecord } from '../../common/util/fields.ts'
import { isLocalAddress, resolveTarget } from '../../history/connection/temporal-options.ts'
import { checkShape } from '../../platform/check-shape.ts'
import {
  type AgentConfig,
  agentSchema,
  type FermataOptions,
  optionsSchema,
  type TeamConfig,
  teamSchema,
} from './config.ts'

const CODE = 'INVALID_CONFIG'

function formatSubject(noun: string, config: unknown): string {
  return isRecord(config) && typeof config.name === 'string' ? `The ${noun} "${config.name}"` : `The ${noun}`
}

export function checkOptions(options: unknown): asserts options is FermataOptions {
  checkShape(optionsSchema, options, CODE, 'The orchestrator')
}

export function checkTeam(team: unknown): asserts team is TeamConfig {
  checkShape(teamSchema, team, CODE, formatSubject('team', team))
}

export function checkAgent(agent: unknown): asserts agent is AgentConfig {
  checkShape(agentSchema, agent, CODE, formatSubject('agent', agent))
}

/**
 * Requires `workspace` if `team` uses local files. Any worker on a task queue may receive any task, so a file written
 * on one machine would be silently missing on another. A loopback server is exempt: all of its workers are local.
 */
export function assertWorkspaceDeclared(team: Team, { workspace, temporal }: FermataOptions): void {
  const fileAgent = [...team.agents.values(), team.coordinator].find(
    ({ manifest, tools }) =>
      ['process', 'acp'].includes(manifest.backend) || BUILT_IN_NAMES.some((name) => tools.has(name)),
  )?.manifest
  if (!fileAgent || workspace || isLocalAddress(resolveTarget(temporal))) return
  throw new FermataError(
    'WORKSPACE_UNDECLARED',
    `Agent "${fileAgent.name}" uses local files, and its tasks may run on any worker of the task queue. Set workspace: "shared" if every worker mounts the same directory at its cwd, or "single-machine" if all of them run on one machine.`,
  )
}
