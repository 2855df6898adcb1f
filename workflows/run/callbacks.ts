import { scheduleActivity } from '@temporalio/workflow'
import type { Activities } from '../../common/protocol/activities.ts'
import type { NotRegistered } from '../../common/protocol/agent-activity.ts'
import { toSingleLine } from '../../common/util/text.ts'
import { estimateCommandBytes, YEAR_MS } from '../concurrency/activity-limiter.ts'
import type { Run } from './run.ts'

type CallbackActivity = 'fermataGate' | 'fermataRoute' | 'fermataProfile' | 'fermataReplan' | 'fermataMemory'
type ResultOf<Name extends CallbackActivity> = Exclude<Awaited<ReturnType<Activities[Name]>>, NotRegistered>

interface CallbackOptions {
  callerId: string
  /** What the Web UI shows for the activity. */
  summary: string
  runsAfterHalt?: boolean
}

/** Runs a user's function in an activity, which records its result. Returns `undefined` if the run halts first. */
export function invokeCallback<Name extends CallbackActivity>(
  { config, control }: Pick<Run, 'config' | 'control'>,
  name: Name,
  request: Parameters<Activities[Name]>[0],
  { callerId, summary, runsAfterHalt }: CallbackOptions,
): Promise<ResultOf<Name> | undefined> {
  const options = {
    startToCloseTimeout: YEAR_MS,
    heartbeatTimeout: config.manifest.heartbeatTimeoutMs,
    summary: toSingleLine(summary, 120),
  }
  const start = (): Promise<ResultOf<Name> | NotRegistered> =>
    scheduleActivity(name, [config.withFormat(request)], options)
  return control.invokeActivity<ResultOf<Name>>(callerId, estimateCommandBytes(request), start, runsAfterHalt)
}
