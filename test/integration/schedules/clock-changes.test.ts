import { msToTs, tsToDate } from '@temporalio/common'
import { useEngine } from '../../support/harness'
import { NAMESPACE } from '../../support/shared-server'

const setUp = useEngine()
const RUN_SPEC = { team: 'ops', goal: 'Report.' }

async function connect() {
  const engine = await setUp(() => '')
  const client = await engine.createRawClient()
  /** Returns the times at which the server finds the schedule due, in the three days around the next two transitions. */
  async function listDueTimes(scheduleId: string, timeZone: string): Promise<Date[][]> {
    const first = Temporal.Now.zonedDateTimeISO(timeZone).add({ days: 3 }).getTimeZoneTransition('next')!
    const transitions = [first, first.getTimeZoneTransition('next')!]
    // The transition that moves clocks forward comes first.
    transitions.sort((a, b) => b.offsetNanoseconds - a.offsetNanoseconds)
    return Promise.all(
      transitions.map(async (transition) => {
        const [startTime, endTime] = [-1, 2].map((days) =>
          msToTs(transition.add({ days }).startOfDay().epochMilliseconds - 1000),
        )
        const request = { namespace: NAMESPACE, scheduleId, startTime, endTime }
        return (await client.workflowService.listScheduleMatchingTimes(request)).startTime.map(tsToDate)
      }),
    )
  }
  return { client, schedules: engine.createClient().schedules, listDueTimes }
}

test.each([
  ['Europe/Berlin', '30 2 * * *', [2, 3]],
  ['Europe/Berlin', '30 1 * * *', [3, 4]],
  ['America/New_York', '30 2 * * *', [2, 3]],
  ['America/New_York', '30 1 * * *', [3, 4]],
])('in %s, the server does not schedule "%s" once a day', async (timezone, cron, expectedCounts) => {
  const { client, listDueTimes } = await connect()
  const action = { type: 'startWorkflow', workflowType: 'unused', taskQueue: 'unused' } as const
  const scheduleId = `${timezone} ${cron}`
  await client.schedule.create({ scheduleId, spec: { cronExpressions: [cron], timezone }, action })
  expect((await listDueTimes(scheduleId, timezone)).map(({ length }) => length)).toEqual(expectedCounts)
})

test.each([
  ['Europe/Berlin', '30 2 * * *', /Clocks in Europe.Berlin move .* for 02:30/],
  ['Europe/Berlin', '30 2 * 3 SUN', /forward.*no run for 02:30/],
  ['Europe/Berlin', '30 1 * 10 7', /backward.*two runs for 01:30/],
  ['Europe/Berlin', '30 2 27 3 *', /-03-27.*no run for 02:30/],
  ['Europe/Berlin', '0 */2 * * *', /02:00/],
  ['America/New_York', '30 1 * * *', /two runs for 01:30/],
  ['America/Santiago', '@daily', /no run for 00:00/],
  ['America/Santiago', '30 23 * * *', /two runs for 23:30/],
  ['Australia/Lord_Howe', '15 2 * * *', /no run for 02:15/],
])('a schedule in %s at "%s" is rejected with the reason', async (timeZone, cron, reason) => {
  const { schedules } = await connect()
  await expect(schedules.create('refused', { ...RUN_SPEC, cron, timeZone })).rejects.toMatchObject({
    code: 'INVALID_SCHEDULE',
    message: expect.stringMatching(reason),
  })
  await expect(schedules.get('refused')).rejects.toMatchObject({ code: 'SCHEDULE_NOT_FOUND' })
})

test.each([
  ['Europe/Berlin', ['59 0', '0 3']],
  ['Europe/London', ['59 23', '0 2']],
  ['Atlantic/Azores', ['59 23', '0 1']],
  ['America/New_York', ['59 0', '0 3']],
  ['America/Santiago', ['59 22', '0 1']],
  ['America/Havana', ['59 23', '0 1']],
  ['Africa/Cairo', ['59 21', '0 1']],
  ['Australia/Lord_Howe', ['59 0', '30 2', '0 3']],
  ['Pacific/Chatham', ['59 1', '45 3', '0 4']],
])('the times next to a clock change in %s are due once a day', async (timeZone, times) => {
  const { schedules, listDueTimes } = await connect()
  for (const time of times) {
    await schedules.create('daily', { ...RUN_SPEC, cron: `${time} * * *`, timeZone })
    const dueCounts = (await listDueTimes('daily', timeZone)).map(({ length }) => length)
    expect([time, dueCounts]).toEqual([time, [3, 3]])
  }
})

test('an hourly line is due once in each local hour that exists', async () => {
  const { schedules, listDueTimes } = await connect()
  await schedules.create('hourly', { ...RUN_SPEC, cron: '30 * * * *', timeZone: 'Europe/Berlin' })
  expect((await listDueTimes('hourly', 'Europe/Berlin')).map(({ length }) => length)).toEqual([71, 72])
})

test.each([
  ['Europe/Berlin', '30 2 * * MON-FRI'],
  ['Asia/Tokyo', '30 2 * * *'],
])('a schedule in %s at "%s" is accepted because no clock change affects it', async (timeZone, cron) => {
  const { schedules } = await connect()
  expect(await schedules.create('accepted', { ...RUN_SPEC, cron, timeZone })).toMatchObject({ cron, timeZone })
})
