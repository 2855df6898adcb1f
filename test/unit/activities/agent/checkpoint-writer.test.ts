import { ActivityCancelledError, ActivityNotFoundError } from '@temporalio/client'
import { CheckpointWriter } from '../../../../activities/agent/checkpoint/checkpoint-writer'

beforeEach(() => jest.useFakeTimers())
afterEach(() => jest.useRealTimers())

function createWriter() {
  const transcript = { length: 0 }
  const heartbeat = jest.fn(async (_token, _details: any) => {})
  const cancellation = { requestCancellation: jest.fn(), abort: jest.fn() }
  const context: any = { info: { heartbeatTimeoutMs: 5000 }, client: { activity: { heartbeat } }, heartbeat() {} }
  const writer = new CheckpointWriter(context, async (): Promise<any> => ({ ...transcript }), cancellation)
  const listSent = () => heartbeat.mock.calls.map(([, details]) => details)
  return { writer, transcript, heartbeat, cancellation, listSent }
}

test('writes that queue behind another share one request', async () => {
  const { writer, transcript, heartbeat, listSent } = createWriter()
  const firstResponse = Promise.withResolvers<void>()
  heartbeat.mockReturnValueOnce(firstResponse.promise)
  const writes = [writer.writeCheckpoint()]
  await jest.advanceTimersByTimeAsync(0)
  for (transcript.length of [1, 2]) writes.push(writer.writeCheckpoint())
  await jest.advanceTimersByTimeAsync(0)
  expect(listSent()).toEqual([{ length: 0 }])
  firstResponse.resolve()
  expect(await Promise.all(writes)).toEqual([true, true, true])
  expect(listSent()).toEqual([{ length: 0 }, { length: 2 }])
})

test('an intent after a plain heartbeat is not durable, because a late copy of that heartbeat could erase it', async () => {
  const { writer, transcript } = createWriter()
  transcript.length = 3
  await writer.writeCheckpoint()
  transcript.length = 4
  await writer.writeCheckpoint()
  expect([writer.canRecordIntent(3), writer.canRecordIntent(4)]).toEqual([true, false])
})

test('a burst keeps later intents durable only until its first plain heartbeat', async () => {
  const { writer, transcript, listSent } = createWriter()
  await writer.writeCheckpoint({ effectsMayFollow: true })
  expect([writer.isInBurst, writer.canRecordIntent(9)]).toEqual([true, true])
  transcript.length = 2
  await writer.writeCheckpoint()
  await writer.writeCheckpoint({ effectsMayFollow: true })
  expect([writer.isInBurst, writer.canRecordIntent(3)]).toEqual([false, false])
  expect(listSent().map(({ effectsMayFollow }) => effectsMayFollow)).toEqual([true, undefined, undefined])
})

test('flushUpTo sends nothing for steps that the server has acknowledged', async () => {
  const { writer, transcript, heartbeat } = createWriter()
  transcript.length = 2
  expect([await writer.flushUpTo(2), await writer.flushUpTo(1)]).toEqual([true, true])
  expect(heartbeat).toHaveBeenCalledTimes(1)
})

test.each([
  [new Error('Unavailable.'), 0, 0],
  [new ActivityCancelledError('Cancelled.'), 1, 0],
  [new ActivityNotFoundError('Not found.'), 0, 1],
])('a write that fails with "%s" is reported as failed', async (error, cancellationCount, abortCount) => {
  const { writer, heartbeat, cancellation } = createWriter()
  heartbeat.mockRejectedValueOnce(error)
  expect([await writer.writeCheckpoint(), writer.isFailing]).toEqual([false, true])
  expect(cancellation.requestCancellation).toHaveBeenCalledTimes(cancellationCount)
  expect(cancellation.abort).toHaveBeenCalledTimes(abortCount)
  expect([await writer.writeCheckpoint(), writer.isFailing]).toEqual([true, false])
})

test('periodic heartbeats wait for three fifths of the timeout while a side effect may be in preparation', async () => {
  const { heartbeat } = createWriter()
  await jest.advanceTimersByTimeAsync(2999)
  expect(heartbeat).not.toHaveBeenCalled()
  await jest.advanceTimersByTimeAsync(1)
  expect(heartbeat).toHaveBeenCalledTimes(1)
})
