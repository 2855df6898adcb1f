import { randomUUID } from 'node:crypto'
import { setTimeout as delay } from 'node:timers/promises'
import { ScheduleAlreadyRunning, type ScheduleHandle, type ScheduleOptions } from '@temporalio/client'
import pLimit from 'p-limit'
import type { PlanArtifact } from '../../common/protocol/plan-artifact.ts'
import { WORKFLOW_TYPE } from '../../common/protocol/run-input.ts'
import type { TaskInput } from '../../common/tasks/task-spec.ts'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import { LARGE_PAYLOAD_BYTES } from '../../common/util/limits.ts'
import type { TemporalConnection } from '../../history/connection/temporal-connection.ts'
import type { Timing } from '../option-schemas.ts'
import {
  buildPlanSpec,
  buildStartOptions,
  type RunRequest,
  type RunSpec,
  type TeamRunOptions,
} from '../runs/start-run.ts'
import { findClockChangeConflict, formatClockChangeConflict } from './clock-changes.ts'
import { callSchedule, ignoreMissingSchedule, readSchedule, type Schedule } from './read-schedule.ts'
import { compileTiming, createScheduleError } from './timing.ts'

/** What to run, as one of `goal`, `tasks` and `plan`, and when. */
export interface ScheduleConfig<TeamRef = string> extends Timing {
  team: TeamRef
  goal?: string
  tasks?: TaskInput[]
  plan?: PlanArtifact
  /** With `plan`: writes a final answer to its goal. */
  synthesis?: boolean
  /** The options of each run. */
  options?: Omit<TeamRunOptions, 'runId' | 'abortSignal'>
}

/** `queued` and `skipped` result from the schedule's `overlap` policy when one of its runs is open. */
export type TriggerOutcome = { outcome: 'started'; runId: string } | { outcome: 'queued' | 'skipped' }

export interface ScheduledRun {
  request: RunRequest
  taskQueue: string
}

interface Host<TeamRef> {
  connect(): Promise<TemporalConnection>
  buildScheduledRun(team: TeamRef, spec: RunSpec, options: TeamRunOptions): ScheduledRun
  startPolling(taskQueue: string): Promise<void>
}

type Definition = Pick<ScheduleOptions, 'spec' | 'policies' | 'action'>

/** A larger input would use the chunk store, which retains data only for open runs. 1 KiB is left for encryption. */
const MAX_INPUT_BYTES = LARGE_PAYLOAD_BYTES - 1024
const POLL_MS = 100
const TRIGGER_POLLS = 50
const MAX_CONCURRENT_READS = 8

/** A run id is the schedule id plus a timestamp, and must fit in 128 characters. */
const MAX_ID_LENGTH = 100

/** Manages Temporal schedules that start team runs. Each run's id is the schedule id plus a timestamp. */
export class Schedules<TeamRef = string> {
  private readonly host: Host<TeamRef>

  constructor(host: Host<TeamRef>) {
    this.host = host
  }

  /** Creates the schedule, or replaces its configuration if `id` exists. A paused schedule stays paused. */
  async create(id: string, given: ScheduleConfig<TeamRef>): Promise<Schedule> {
    checkId(id)
    const { checkScheduleConfig } = await import('../option-schemas.ts')
    const config = checkScheduleConfig(given)
    const timing = compileTiming(config)
    const { verifyJudges, ...options } = buildOptions(config)
    const run = this.host.buildScheduledRun(
      config.team,
      { ...buildRunSpec(config), verifyJudges },
      { ...options, runId: id },
    )
    const definition = { ...timing, action: buildAction(run) }
    const connection = await this.host.connect()

    const undo = await upsertSchedule(connection, id, definition)
    const schedule = await readSchedule(connection, id)
    // Only the server computes the run times, so this validation must follow creation.
    const timingError = await findTimingError(connection, schedule)
    if (timingError) {
      await callSchedule(connection, id, undo)
      throw createScheduleError(timingError)
    }
    await this.host.startPolling(run.taskQueue)
    return schedule
  }

  async get(id: string): Promise<Schedule> {
    return readSchedule(await this.host.connect(), checkId(id))
  }

  /** Lists schedules, sorted by id. Temporal's visibility index is eventually consistent. */
  async list(): Promise<Schedule[]> {
    const connection = await this.host.connect()
    const ids: string[] = []
    await connection.call(undefined, async () => {
      for await (const { scheduleId, action } of connection.client.schedule.list())
        if (action?.workflowType === WORKFLOW_TYPE) ids.push(scheduleId)
    })
    const limit = pLimit(MAX_CONCURRENT_READS)
    const found = await Promise.all(
      ids.sort().map((id) => limit(() => readSchedule(connection, id).catch(ignoreMissingSchedule))),
    )
    return found.filter((schedule) => schedule !== undefined)
  }

  /** Runs that are due while the schedule is paused are not backfilled. Open runs continue. */
  async pause(id: string): Promise<void> {
    await this.modifySchedule(id, (handle) => handle.pause('Paused'))
  }

  async resume(id: string): Promise<void> {
    const { taskQueue } = await this.modifySchedule(id, (handle) => handle.unpause('Resumed'))
    await this.host.startPolling(taskQueue)
  }

  /** Deletes the schedule but not its runs. Open runs continue. */
  async delete(id: string): Promise<void> {
    await this.modifySchedule(id, (handle) => handle.delete())
  }

  /** Triggers the schedule immediately, even if it is paused. */
  async trigger(id: string): Promise<TriggerOutcome> {
    const connection = await this.host.connect()
    const { namespace, service } = connection
    const { recent, taskQueue } = await this.get(id)
    await this.host.startPolling(taskQueue)
    // Run ids have one-second resolution, and Temporal would let a new run reuse the id of an ended run.
    const lastStart = recent.at(-1)?.startedAt.getTime() ?? 0
    await delay(Math.max(0, Math.min(1000, lastStart + 1000 - Date.now())))

    const { counts } = await this.get(id)
    // The SDK's `trigger()` always overrides the schedule's overlap policy.
    const request = { namespace, scheduleId: id, requestId: randomUUID(), patch: { triggerImmediately: {} } }
    await callSchedule(connection, id, () => service.patchSchedule(request))
    for (let poll = 0; poll < TRIGGER_POLLS; poll++) {
      const now = await this.get(id)
      const run = now.recent.at(-1)
      if (run && now.counts.started > counts.started) return { outcome: 'started', runId: run.runId }
      if (now.counts.skipped > counts.skipped) return { outcome: 'skipped' }
      if (now.queued && now.overlap === 'queue') break
      await delay(POLL_MS)
    }
    return { outcome: 'queued' }
  }

  /** Reads the schedule before calling `operation`, so that another application's schedule is never modified. */
  private async modifySchedule(id: string, operation: (handle: ScheduleHandle) => Promise<void>): Promise<Schedule> {
    const [connection, schedule] = await Promise.all([this.host.connect(), this.get(id)])
    await callSchedule(connection, id, () => operation(connection.client.schedule.getHandle(id)))
    return schedule
  }
}

function checkId(id: string): string {
  if (typeof id === 'string' && id.trim() && id.length <= MAX_ID_LENGTH) return id
  throw createScheduleError(`The schedule needs "id" to be a string of 1 to ${MAX_ID_LENGTH} characters.`)
}

async function findTimingError(
  connection: TemporalConnection,
  { id, cron, timeZone, next }: Schedule,
): Promise<string | undefined> {
  if (next.length === 0) return `The cron expression "${cron}" matches no date. Check its day and month.`
  if (!timeZone) return undefined
  const request = { namespace: connection.namespace, scheduleId: id }
  const { schedule } = await callSchedule(connection, id, () => connection.service.describeSchedule(request))
  const conflict = findClockChangeConflict(schedule?.spec?.structuredCalendar?.[0] ?? {}, timeZone)
  return conflict && formatClockChangeConflict(conflict, timeZone)
}

function buildRunSpec({ goal, tasks, plan, synthesis }: ScheduleConfig<unknown>): RunSpec {
  if ([goal, tasks, plan].filter(Boolean).length !== 1)
    throw createScheduleError('A schedule needs exactly one of "goal", "tasks" and "plan".')
  if (synthesis !== undefined && !plan) throw createScheduleError('"synthesis" applies only to a "plan".')
  return plan ? buildPlanSpec(plan, synthesis) : { goal, tasks }
}

function buildOptions({ options = {} }: ScheduleConfig<unknown>): TeamRunOptions {
  const { runId, abortSignal } = options as TeamRunOptions
  if (runId === undefined && abortSignal === undefined) return options
  throw createScheduleError(
    'A schedule starts many runs, so it takes no "runId" or "abortSignal". Cancel a run by its id.',
  )
}

function buildAction({ request, taskQueue }: ScheduledRun): Definition['action'] {
  const bytes = Buffer.byteLength(JSON.stringify(request.input))
  if (bytes > MAX_INPUT_BYTES) {
    throw new FermataError(
      'INPUT_TOO_LARGE',
      `The input of ${bytes} bytes exceeds a schedule's limit of ${MAX_INPUT_BYTES}. Let a tool read it instead.`,
    )
  }
  return { type: 'startWorkflow', workflowType: WORKFLOW_TYPE, ...buildStartOptions(request, taskQueue) }
}

/** Creates or replaces the schedule. Returns a function that rolls back the change. */
async function upsertSchedule(
  connection: TemporalConnection,
  id: string,
  definition: Definition,
): Promise<() => Promise<void>> {
  const handle = connection.client.schedule.getHandle(id)
  try {
    await connection.call(undefined, () => connection.client.schedule.create({ scheduleId: id, ...definition }))
    return () => handle.delete()
  } catch (error) {
    // The SDK throws `TypeError` when the server rejects a cron expression or time zone.
    if (error instanceof TypeError)
      throw createScheduleError(`Temporal rejects this timing: ${getErrorMessage(error)}.`)
    if (!(error instanceof ScheduleAlreadyRunning)) throw error
  }
  await readSchedule(connection, id)
  return callSchedule(connection, id, async () => {
    const earlier = await handle.describe()
    await handle.update(({ state }) => ({ ...definition, state }))
    return () => handle.update(() => earlier)
  })
}
