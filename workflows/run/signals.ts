import { type RawValue, rawValueTypeInfo } from '@temporalio/common'
import { defaultPayloadConverter, defineQuery, defineSignal, setHandler } from '@temporalio/workflow'
import { isForeignSignal } from '../../common/protocol/encryption.ts'
import {
  APPROVAL_SIGNAL,
  MESSAGE_SIGNAL,
  PAUSE_SIGNAL,
  RESUME_SIGNAL,
  type Resume,
  STATUS_QUERY,
  taskQueueName,
  WRITE_SIGNAL,
} from '../../common/protocol/run-input.ts'
import type { RunProgress } from '../../common/protocol/workflow-events.ts'
import { checkPost, checkWrite } from '../../common/team/commands.ts'
import { getErrorMessage } from '../../common/util/errors.ts'
import { checkFields } from '../../common/util/fields.ts'
import { truncate } from '../../common/util/text.ts'
import type { Run } from './run.ts'
import type { RunConfig } from './run-config.ts'
import type { StatusPublisher } from './status-publisher.ts'

// Payloads arrive undecoded, because the SDK fails the workflow task for ever on one that it cannot decode.
const RAW = { typeInfo: { inputTypes: [rawValueTypeInfo] } }
const approvalSignal = defineSignal<[RawValue?]>(APPROVAL_SIGNAL, RAW)
const statusQuery = defineQuery<RunProgress>(STATUS_QUERY)

export function setSignalHandlers(
  { config, events, control, approvals, conversations, team }: Run,
  publisher: StatusPublisher,
): void {
  const setSignalHandler = (name: string, description: string, handle: (value: unknown) => void): void => {
    const handler = (raw?: RawValue): void => {
      try {
        handle(decodeSignal(config, raw) ?? {})
      } catch (error) {
        events.record({ type: 'signal_ignored', why: truncate(getErrorMessage(error), 1000) })
      }
    }
    setHandler(defineSignal<[RawValue?]>(name, RAW), handler, { description })
  }

  setHandler(approvalSignal, (raw) => approvals.receiveDecision(() => decodeSignal(config, raw)), {
    description: '{requestId, requestHash, decision: "approve" | "reject", reviewer: {id}}',
  })
  setSignalHandler(PAUSE_SIGNAL, 'Lets the calls in flight finish, and starts no more until resumed', () => {
    if (control.isPaused) return
    control.pause()
    conversations.cancelActivities(() => true)
  })
  setSignalHandler(RESUME_SIGNAL, 'Ends a pause, and looks again for a team or tool that no worker had', (value) =>
    control.resume(checkFields<Resume>(value, { taskQueue: taskQueueName }, 'INVALID_INPUT', 'A resume').taskQueue),
  )
  setSignalHandler(MESSAGE_SIGNAL, '{to: an agent, a task id or "*", payload, type?}', (value) =>
    team.enqueuePublication(checkPost(value)),
  )
  setSignalHandler(WRITE_SIGNAL, '{key, value}: writes to shared memory', (value) =>
    team.enqueuePublication(checkWrite(value)),
  )
  setHandler(statusQuery, () => publisher.getProgress(), {
    description: 'The state of the run and its pending approvals',
  })
}

function decodeSignal(config: RunConfig, raw: RawValue | undefined): unknown {
  if (raw && isForeignSignal(raw.payload, config.loadedManifest?.keyId))
    throw new Error('The signal is not encrypted with the key that this run began under.')
  return raw && defaultPayloadConverter.fromPayload(raw.payload)
}
