import type { temporal } from '@temporalio/proto'

type Calendar = temporal.api.schedule.v1.IStructuredCalendarSpec
type Ranges = Calendar['hour']

/** Dates fall on the same days of the week again after this many years. */
const CALENDAR_CYCLE_YEARS = 28
const HOURS = Array.from({ length: 24 }, (_, hour) => hour)

/** A local time for which the server does not start exactly one run, because the UTC offset changes. */
export interface ClockChangeConflict {
  localTime: Temporal.PlainDateTime
  kind: 'forward' | 'backward'
}

/** Returns the first `calendar` time that a clock change in `timeZone` affects. An hourly `calendar` has none. */
export function findClockChangeConflict(
  calendar: Calendar,
  timeZone: string,
  from = Temporal.Now.instant(),
): ClockChangeConflict | undefined {
  if (HOURS.every((hour) => isInRanges(hour, calendar.hour))) return undefined
  const start = from.toZonedDateTimeISO(timeZone)
  let transition = start.getTimeZoneTransition('next')
  while (transition && transition.year <= start.year + CALENDAR_CYCLE_YEARS) {
    const conflict = listConflicts(transition).find(({ localTime }) => matchesCalendar(localTime, calendar))
    if (conflict) return conflict
    transition = transition.getTimeZoneTransition('next')
  }
  return undefined
}

/** Lists each minute that `transition` affects. */
function listConflicts(transition: Temporal.ZonedDateTime): ClockChangeConflict[] {
  const before = transition.subtract({ seconds: 1 }).toPlainDateTime().add({ seconds: 1 })
  const after = transition.toPlainDateTime()
  if (Temporal.PlainDateTime.compare(before, after) < 0) return listMinutes(before, after, 'forward')
  // At UTC offsets >= 0, the server treats the hour before the repeated hour as repeated, and matches it twice.
  const precedingHour = after.subtract({ minutes: 1 }).with({ minute: 0 })
  return listMinutes(transition.offsetNanoseconds >= 0 ? precedingHour : after, before, 'backward')
}

function listMinutes(
  start: Temporal.PlainDateTime,
  end: Temporal.PlainDateTime,
  kind: ClockChangeConflict['kind'],
): ClockChangeConflict[] {
  const length = start.until(end).total('minutes')
  return Array.from({ length }, (_, minutes) => ({ localTime: start.add({ minutes }), kind }))
}

export function formatClockChangeConflict({ localTime, kind }: ClockChangeConflict, timeZone: string): string {
  const time = localTime.toPlainTime().toString({ smallestUnit: 'minute' })
  const outcome = kind === 'forward' ? 'no run' : 'two runs'
  return `Clocks in ${timeZone} move ${kind} on ${localTime.toPlainDate()}, so Temporal may start ${outcome} for ${time}. Choose a time further from the clock change, or use UTC.`
}

function matchesCalendar({ minute, hour, day, month, dayOfWeek }: Temporal.PlainDateTime, calendar: Calendar): boolean {
  return (
    isInRanges(minute, calendar.minute) &&
    isInRanges(hour, calendar.hour) &&
    isInRanges(day, calendar.dayOfMonth) &&
    isInRanges(month, calendar.month) &&
    // ISO 8601 numbers Sunday 7. A calendar may hold it as 0 or 7.
    [dayOfWeek, dayOfWeek % 7].some((value) => isInRanges(value, calendar.dayOfWeek))
  )
}

/** In a range, an `end` below `start` means `start`, and a `step` of 0 means 1. */
function isInRanges(value: number, ranges: Ranges): boolean {
  return (ranges ?? []).some((range) => {
    const start = range.start ?? 0
    return value >= start && value <= Math.max(range.end ?? 0, start) && (value - start) % (range.step || 1) === 0
  })
}
