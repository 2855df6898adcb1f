import { type Command, Option } from 'commander'
import type { Timing } from '../../client/option-schemas.ts'
import type { Schedule } from '../../client/schedules/read-schedule.ts'
import type { ScheduleConfig } from '../../client/schedules/schedules.ts'
import type { Mode } from '../../common/policy/routing.ts'
import { toSingleLine } from '../../common/util/text.ts'
import { createAction } from '../action.ts'
import { applyFlags, getAddress, ignoreMissingDataDirectory, withClient, withClientFor } from '../connection.ts'
import { createUsageError, EXIT } from '../errors.ts'
import type { TeamFile } from '../files/team-file.ts'
import {
  addGoalFlags,
  addLimitFlags,
  createRequireApprovalOption,
  type GoalFlags,
  getPriority,
  type LimitFlags,
  parseNonBlank,
  parseOnce,
  type ServerFlags,
  type StartFlags,
  TEAM_FILE_HELP,
} from '../flags.ts'
import type { Report } from '../terminal/output.ts'
import { color, formatCount, formatMarked, formatPlain } from '../terminal/text.ts'

interface CreateFlags extends StartFlags, GoalFlags, LimitFlags, Timing {
  team?: string
  file?: string
  plan?: string
  synthesis?: boolean
  mode?: Mode
}

const UNIT_MS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000 }
const MAX_LISTED_TIMES = 3

export function addScheduleCommand(program: Command): void {
  const schedule = program.command('schedule').description('start a team on a schedule')
  addLimitFlags(addGoalFlags(schedule.command('create <id>')))
    .description('create a schedule, or replace the one with this id')
    .option('--team <file>', TEAM_FILE_HELP, parseNonBlank)
    .addOption(new Option('--file <file>', 'a file of { team, tasks }').conflicts(['goal', 'goalFile', 'plan']))
    .addOption(new Option('--plan <file>', 'a stored plan').conflicts(['goal', 'goalFile']))
    .option('--synthesis', "write a final answer to the plan's goal")
    .option('--cron <expression>', 'minute, hour, day, month and day of week', parseOnce)
    .option('--time-zone <zone>', 'the IANA zone of --cron (default: UTC)', parseNonBlank)
    .option('--every <time>', 'an interval such as 15m or 1d, instead of --cron', parseOnce)
    .option('--overlap <policy>', 'if the last run is open: skip (default), queue, cancel or allow', parseNonBlank)
    .option('--catch-up <time>', 'how late a run may start after the server was down (default: 1h)', parseNonBlank)
    .addOption(new Option('--mode <mode>', 'single gives the goal to one agent, unplanned').choices(['team', 'single']))
    .addOption(createRequireApprovalOption())
    .action(createAction(createSchedule))
  schedule
    .command('list')
    .description('list schedules, with their next and latest runs')
    .action(createAction(listSchedules))
  schedule.command('trigger <id>').description('start its run now').action(createAction(triggerSchedule))
  const descriptions = {
    pause: 'skip its runs until it is resumed',
    resume: 'resume a paused schedule',
    delete: 'delete it, and keep its runs',
  }
  for (const operation of ['pause', 'resume', 'delete'] as const) {
    schedule
      .command(`${operation} <id>`)
      .description(descriptions[operation])
      .action(createAction((id, flags) => changeSchedule(operation, id, flags)))
  }
}

/** Validates the run against the team now, because it starts unattended. */
async function createSchedule(id: string, flags: CreateFlags): Promise<Report> {
  const { buildPlanSpec, checkRun } = await import('../../client/runs/start-run.ts')
  const { assertStartable } = await import('../../common/policy/check-start.ts')
  const { Registry } = await import('../../worker/registry.ts')
  const { mode, synthesis, requireApproval, maxTokenBudget, maxCostBudget, cron, timeZone, every, overlap, catchUp } =
    flags
  const options = { mode, requireApproval, maxTokenBudget, maxCostBudget, priority: getPriority(flags) }
  const [file, spec] = await readRunSpec(flags)
  const team = file.team.name
  const { input } = checkRun({ team, ...(spec.plan ? buildPlanSpec(spec.plan, synthesis) : spec) }, options)
  // Skipped for a team with MCP servers, whose tools are available only after a worker connects to them.
  if (file.servers.length === 0) {
    const registry = new Registry(file.orchestrator)
    registry.addTeam(file.team)
    const built = registry.getTeam(team, {})
    if (built) assertStartable(input, built.manifest)
  }

  const config: ScheduleConfig = { team, ...spec, synthesis, options, cron, timeZone, every, overlap, catchUp }
  const connection = applyFlags(flags, file.orchestrator)
  const schedule = await withClientFor(connection, (client) => client.schedules.create(id, config))
  const advice = [
    `Its runs need a worker for this team on task queue ${schedule.taskQueue}: see the worker and dev commands.`,
  ]
  if (!(await getAddress(connection)))
    advice.push('The embedded server starts them only while such a command keeps it running.')
  return { json: schedule, lines: formatSchedule(schedule), advice: advice.map(formatPlain) }
}

async function readRunSpec(flags: CreateFlags): Promise<[TeamFile, Pick<ScheduleConfig, 'goal' | 'tasks' | 'plan'>]> {
  const { readGoal } = await import('../files/goal.ts')
  const { readPlanFile, readTasksFile, readTeamFile } = await import('../files/team-file.ts')
  if (flags.file) {
    const { tasks, ...file } = await readTasksFile(flags.file, flags)
    return [file, { tasks }]
  }
  if (!flags.team)
    throw createUsageError('Give --team with --goal or --plan, or else --file with a file of { team, tasks }.')
  const file = await readTeamFile(flags.team)
  return [file, flags.plan ? { plan: await readPlanFile(flags.plan, file.team) } : { goal: await readGoal(flags) }]
}

export async function listSchedules(flags: ServerFlags): Promise<Report> {
  const schedules = await withClient(flags, (client) => client.schedules.list()).catch(ignoreMissingDataDirectory)
  const lines = schedules.flatMap((schedule) => ['', ...formatSchedule(schedule)]).slice(1)
  return { json: { schedules }, lines: lines.length > 0 ? lines : ['No schedules.'] }
}

export function triggerSchedule(id: string, flags: ServerFlags): Promise<Report> {
  return withClient(flags, async ({ schedules }) => {
    const result = await schedules.trigger(id)
    const blockedBy = result.outcome === 'started' ? undefined : (await schedules.get(id)).blockedBy
    const message = {
      started: `Started ${'runId' in result ? result.runId : ''}. A worker on the schedule's task queue runs it.`,
      queued: "Queued: it starts when the schedule's open run has ended.",
      skipped: 'Skipped: a run of this schedule is still open.',
    }[result.outcome]
    return {
      json: { id, ...result, message, blockedBy },
      lines: [message, ...(blockedBy ? [blockedBy.message] : [])].map(formatPlain),
      exitCode: result.outcome === 'skipped' ? EXIT.failed : EXIT.ok,
    }
  })
}

async function changeSchedule(
  operation: 'pause' | 'resume' | 'delete',
  id: string,
  flags: ServerFlags,
): Promise<Report> {
  await withClient(flags, (client) => client.schedules[operation](id))
  const outcome = `${operation}d`
  return { json: { id, outcome }, lines: [formatPlain(`The schedule ${id} is ${outcome}.`)] }
}

function formatSchedule(schedule: Schedule): string[] {
  const { id, team = '', about = '', cron, timeZone = 'UTC', every, paused, next, recent, counts, blockedBy } = schedule
  const timing = every ? `every ${formatDuration(Number(every))}` : `${cron} (${timeZone})`
  // The `sv-SE` locale formats dates as ISO 8601.
  const times = next.slice(0, MAX_LISTED_TIMES).map((time) => time.toLocaleString('sv-SE', { timeZone }))
  const totals = `${formatCount(counts.started, 'run')}, ${counts.skipped} skipped, ${counts.missed} missed`
  return [
    formatMarked(color.bold('Schedule'), `${id}: ${timing}`),
    formatMarked('  Team  ', toSingleLine(`${team}: ${about}`, 200)),
    formatMarked('  Next  ', paused ? 'paused' : `${times.join(', ')} (${timeZone})`),
    ...recent.slice(-1).map(({ runId }) => formatMarked('  Latest', `${runId} (${totals})`)),
    ...(blockedBy ? [formatMarked(color.yellow('  Open  '), blockedBy.message)] : []),
  ]
}

function formatDuration(durationMs: number): string {
  const [unit, unitMs] = Object.entries(UNIT_MS).find(([, unitMs]) => durationMs % unitMs === 0) ?? ['ms', 1]
  return `${durationMs / unitMs}${unit}`
}
