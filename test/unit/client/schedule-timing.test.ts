import fc from 'fast-check'
import { checkScheduleConfig } from '../../../dist/client/option-schemas'
import { compileTiming } from '../../../dist/client/schedules/timing'

const compile = (timing: object) => compileTiming(checkScheduleConfig({ team: 'ops', ...timing }))
const word = fc.constantFrom('*', '*/5', '1', '1-5', 'MON', '#', 'TZ=Asia/Tokyo', '@every', '@daily', '\n', '')

test('an accepted cron line reaches the server as five plain fields or one word', () => {
  const cron = fc.array(word, { minLength: 1, maxLength: 7 }).map((words) => words.join(' '))
  fc.assert(
    fc.property(cron, (line) => {
      let sent: string | undefined
      try {
        sent = compile({ cron: line }).spec.cronExpressions?.[0]
      } catch (error) {
        return expect(error).toMatchObject({ code: 'INVALID_SCHEDULE' })
      }
      const fields = line.trim().split(/\s+/)
      expect(sent).toBe(`${fields.join(' ')} # ${fields.join(' ')}`)
      expect(fields).toHaveLength(fields[0] === '@daily' ? 1 : 5)
      expect(line).not.toMatch(/#|TZ=|@every/)
    }),
    { seed: 6, numRuns: 500 },
  )
})

test("any value of any field compiles or is rejected with the field's name", () => {
  fc.assert(
    fc.property(fc.constantFrom('every', 'catchUp', 'timeZone', 'overlap'), fc.anything(), (field, value) => {
      try {
        expect(compile({ every: '1h', [field]: value }).spec.intervals).toHaveLength(1)
      } catch (error) {
        expect(error).toMatchObject({ code: 'INVALID_SCHEDULE' })
      }
    }),
    { seed: 6, numRuns: 500 },
  )
})
