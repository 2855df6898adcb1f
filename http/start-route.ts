import { z } from 'zod'
import type { RunHandle } from '../client/run-handle.ts'
import { checkRun, type TeamRunOptions } from '../client/runs/start-run.ts'
import type { RunInput } from '../common/protocol/run-input.ts'
import type { TaskSpec } from '../common/tasks/task-spec.ts'
import { FermataError } from '../common/util/errors.ts'
import { formatNames } from '../common/util/text.ts'
import { EVAL_ID_KEY } from '../evaluation/runner.ts'
import { hasCode } from '../history/connection/temporal-connection.ts'
import { checkShape, ignoreNullFields, partialObject } from '../platform/check-shape.ts'
import { type Access, createReadAction } from './access.ts'
import { getRunLabels, type OpenRuns, type RunLookup } from './run-cache.ts'

/** A `Fermata`, which takes a team object, or a `FermataClient`, which takes a team name. */
export interface Starter extends RunLookup {
  startTeam(team: never, goal: string, options?: TeamRunOptions): Promise<RunHandle>
  startTasks(team: never, tasks: TaskSpec[], options?: TeamRunOptions): Promise<RunHandle>
}

/** An allowlist, so that new library options are not exposed by default. `checkRun` validates the values. */
const bodySchema = ignoreNullFields(
  partialObject({
    team: z.custom<string>(),
    goal: z.custom<string>(),
    tasks: z.custom<TaskSpec[]>(),
    runId: z.custom<string>(),
    mode: z.custom<TeamRunOptions['mode']>(),
    stream: z.custom<boolean>(),
    metadata: z.custom<TeamRunOptions['metadata']>(),
    requireApproval: z.custom<TeamRunOptions['requireApproval']>(),
    maxTokenBudget: z.custom<number>(),
    maxCostBudget: z.custom<number>(),
  }),
)

/** A run with `EVAL_ID_KEY` in its metadata would be excluded from online scoring. */
function assertNoEvalId({ metadata = {} }: RunInput): void {
  if (!(EVAL_ID_KEY in metadata)) return
  throw new FermataError('INVALID_INPUT', `The metadata key "${EVAL_ID_KEY}" marks an evaluation's runs. Use another.`)
}

/** URL parsers remove these path segments, also when they are percent-encoded. */
function assertAddressable(runId: string | undefined): void {
  if (runId !== '.' && runId !== '..') return
  throw new FermataError('INVALID_INPUT', `"runId" cannot be "${runId}", because no URL can address that run.`)
}

/** Joining a run confirms its input and can move it to this process, so the caller must be allowed to read it. */
async function assertMayJoin(runs: OpenRuns, access: Access, runId: string): Promise<void> {
  const existing = await runs.find(runId)
  if (!existing) return
  const about = getRunLabels(existing)
  if (!(await access.findGrant(createReadAction(about))))
    throw new FermataError('RUN_ID_CONFLICT', `The runId "${runId}" is in use. Use a new runId.`)
  // The signal that moves a run also resumes it.
  if ((await runs.open(existing)).source.projection.paused) await access.requireGrant({ action: 'resume', ...about })
}

export async function handleStartRequest(
  client: Starter,
  runs: OpenRuns,
  teams: string[],
  access: Access,
  body: unknown,
): Promise<RunHandle> {
  const { team = '', goal, tasks, ...requestOptions } = checkShape(bodySchema, body, 'INVALID_INPUT', 'The body')
  if (!goal === !tasks) throw new FermataError('INVALID_INPUT', 'The body needs one of "goal" and "tasks".')
  assertAddressable(requestOptions.runId)
  // `Fermata` accepts a full agent config as a task's judge. `checkRun` accepts only agent names.
  const { input } = checkRun({ team, goal, tasks }, requestOptions)
  assertNoEvalId(input)
  const grant = await access.requireGrant({
    action: 'start',
    runId: requestOptions.runId,
    team,
    metadata: input.metadata,
    input,
  })
  if (!teams.includes(team)) {
    const hint = teams.length > 0 ? `The teams are ${formatNames(teams)}.` : "List it in the handler's teams."
    throw new FermataError('UNKNOWN_TEAM', `The team ${formatNames([team])} cannot be started here. ${hint}`)
  }
  if (requestOptions.runId !== undefined) await assertMayJoin(runs, access, requestOptions.runId)

  const options = grant.metadata
    ? { ...requestOptions, metadata: { ...requestOptions.metadata, ...grant.metadata } }
    : requestOptions
  const teamRef = ('createTeam' in client ? { name: team } : team) as never
  const starting = input.tasks
    ? client.startTasks(teamRef, input.tasks, options)
    : client.startTeam(teamRef, goal ?? '', options)
  return starting.catch((error) => {
    if (!hasCode(error, 'UNKNOWN_TEAM')) throw error
    throw new FermataError('INVALID_CONFIG', `The handler lists the team "${team}". Create it with createTeam().`)
  })
}
