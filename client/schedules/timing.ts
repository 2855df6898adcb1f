import type { ScheduleOptions, ScheduleOverlapPolicy, ScheduleSpec } from '@temporalio/client'
import { type Duration, optionalTsToMs } from '@temporalio/common'
import proto, { type temporal } from '@temporalio/proto'
import { FermataError } from '../../common/util/errors.ts'
import { formatNames } from '../../common/util/text.ts'
import type { Overlap, Timing } from '../option-schemas.ts'

const POLICIES = {
  skip: 'SKIP',
  queue: 'BUFFER_ONE',
  cancel: 'CANCEL_OTHER',
  allow: 'ALLOW_ALL',
} as const satisfies Record<Overlap, ScheduleOverlapPolicy>

/** Temporal's default is one year, which would start every missed run after a long outage. */
const DEFAULT_CATCH_UP = '1h'
const CRON = /^(@(yearly|monthly|weekly|daily|hourly)|[\w*,/-]+( [\w*,/-]+){4})$/

export function createScheduleError(message: string): FermataError {
  return new FermataError('INVALID_SCHEDULE', message)
}

/** `timing` must have been validated by `checkScheduleConfig`. */
export function compileTiming(timing: Timing): Pick<ScheduleOptions, 'spec' | 'policies'> {
  const { overlap = 'skip', catchUp = DEFAULT_CATCH_UP } = timing
  return { spec: buildSpec(timing), policies: { overlap: POLICIES[overlap], catchupWindow: catchUp as Duration } }
}

function buildSpec({ cron, timeZone, every }: Timing): ScheduleSpec {
  if (!cron === !every) throw createScheduleError('A schedule needs either "cron" or "every".')
  if (!cron && timeZone)
    throw createScheduleError('"timeZone" does not apply to "every". For a time of day, use "cron".')
  if (!cron) return { intervals: [{ every: every as Duration }] }
  const line = checkCron(cron)
  // The server stores a cron expression only as numeric ranges, but preserves its comment.
  return { cronExpressions: [`${line} # ${line}`], timezone: timeZone }
}

/** Rejects expressions that Temporal interprets differently from standard cron. Temporal validates the values. */
function checkCron(cron: string): string {
  const line = cron.trim().replace(/\s+/g, ' ')
  const subject = `The cron expression ${formatNames([line])}`
  if (!CRON.test(line))
    throw createScheduleError(
      `${subject} must be five fields (minute, hour, day, month, day of week), or such as "@daily".`,
    )
  const [, , day = '*', , weekday = '*'] = line.split(' ')
  if (day.startsWith('*') || weekday.startsWith('*')) return line
  throw createScheduleError(
    `${subject} has both a day and a day of week. Cron would fire on either, and Temporal only on both. Make two schedules.`,
  )
}

export function getTiming({ spec, policies }: temporal.api.schedule.v1.ISchedule): Timing {
  const policy = proto.temporal.api.enums.v1.ScheduleOverlapPolicy[policies?.overlapPolicy ?? 0]
  return {
    cron: spec?.structuredCalendar?.[0]?.comment || undefined,
    timeZone: spec?.timezoneName || undefined,
    every: optionalTsToMs(spec?.interval?.[0]?.interval),
    overlap: (Object.keys(POLICIES) as Overlap[]).find((name) => policy?.endsWith(POLICIES[name])),
    catchUp: optionalTsToMs(policies?.catchupWindow),
  }
}
