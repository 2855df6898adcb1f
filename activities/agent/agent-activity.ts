import { ApplicationFailure, CompleteAsyncError, Context, log } from '@temporalio/activity'
import type { Call } from '../../common/conversation/transcript.ts'
import {
  type ActivityExit,
  type AgentActivityInput,
  type AgentActivityResult,
  type Checkpoint,
  combineRecoveryEpochs,
  getResetEpoch,
  type LocalStreams,
  type NotRegistered,
  YIELDED,
} from '../../common/protocol/agent-activity.ts'
import type { Execution, RunHistoryReader } from '../../common/protocol/history-reader.ts'
import { findAgentManifest, type TeamManifest } from '../../common/protocol/team-manifest.ts'
import { getBackoffMs } from '../../common/util/async.ts'
import { createErrorInfo, toErrorInfo } from '../../common/util/errors.ts'
import { getResultByteLimit } from '../../common/util/limits.ts'
import { formatNames, truncate } from '../../common/util/text.ts'
import { retryOnError } from '../../platform/concurrency.ts'
import { maskSecrets } from '../../platform/secrets.ts'
import type { RateLimiter } from '../models/routing.ts'
import { type Agent, type FindTeam, findAgent, type Team } from '../team.ts'
import { ActivityCancellation } from './activity-cancellation.ts'
import type { AgentActivityContext } from './activity-context.ts'
import { runAgentLoop } from './agent-loop.ts'
import { ProgressTracker } from './checkpoint/progress-tracker.ts'
import { StepBuffer } from './checkpoint/step-buffer.ts'
import type { TranscriptCache } from './checkpoint/transcript-cache.ts'
import { DRIVERS } from './drivers/drivers.ts'
import { findMissingHookOrSchema } from './hooks.ts'

const MAX_ERROR_CHARS = 2000
const STORE_ATTEMPTS = 5

export interface AgentActivityDependencies {
  findTeam: FindTeam
  history: RunHistoryReader
  transcripts: TranscriptCache
  streams: LocalStreams
  rateLimiter: RateLimiter
  readRecordedManifest(execution: Execution, hash: string): Promise<TeamManifest>
}

/** Runs the agent loop as one activity. Returns errors, because Temporal discards a failed activity's checkpoint. */
export async function executeAgentActivity(
  dependencies: AgentActivityDependencies,
  input: AgentActivityInput,
): Promise<AgentActivityResult> {
  const context = Context.current()
  const execution = getExecution(context)
  // An operator has reset this activity. Return the first attempt's checkpoint, as after a crash.
  if (context.info.heartbeatDetails) return { stop: YIELDED, progress: context.info.heartbeatDetails }
  // The reset also cleared the checkpoint. A failure makes the workflow treat the side effects as uncertain.
  if (context.info.attempt > 1)
    throw ApplicationFailure.nonRetryable('The activity was retried without its checkpoint.')

  const team = dependencies.findTeam(input.team, execution.workflowId)
  if (!team) return { stop: createMissingTeam(input.team) }
  const agent = input.role === 'profiler' ? team.profiler : findAgent(team, input.agent)
  if (!agent) return { stop: { type: 'missing', what: `the agent "${input.agent}" in team "${input.team}"` } }
  if (input.model && !agent.routes.some(({ name }) => name === input.model))
    return {
      stop: { type: 'missing', what: `the model "${input.model}" in the alternateModels of team "${input.team}"` },
    }

  const cancellation = new ActivityCancellation(context, input.timeLeftMs, () =>
    dependencies.history.getCancellationReason(execution),
  )
  const tracker = new ProgressTracker(context, execution.workflowId, input, dependencies.streams, cancellation)
  let exit: ActivityExit
  try {
    const activity = await createActivityContext(dependencies, {
      execution,
      input,
      team,
      agent,
      cancellation,
      tracker,
    })
    exit =
      findMissingHookOrSchema(activity) ??
      (await Promise.race([runAgentLoop(activity), cancellation.abandoned.then(() => YIELDED)]))
  } catch (error) {
    const readError = toErrorInfo(error, 'RECORD_UNREADABLE', { kind: 'store', retryable: true })
    exit = {
      type: 'failed',
      error: tracker.steps ? toErrorInfo(error, 'INTERNAL_ERROR', { kind: 'framework' }) : readError,
    }
  }
  cancellation.dispose()
  tracker.steps?.close()
  if (cancellation.hasTimedOut && exit.type !== 'done')
    exit = createTimeoutExit(input, tracker.steps?.transcript.openCalls ?? [])

  const { steps } = tracker
  const checkpoint = await buildFinalCheckpoint(tracker, input.width)
  tracker.close()
  // The resulting timeout delivers the last checkpoint, which contains every intent, to the workflow.
  if (steps && !checkpoint) throw new CompleteAsyncError()
  if (steps && (exit.type !== 'failed' || exit.error.retryable))
    dependencies.transcripts.release(steps.transcript, exit.type === 'done')
  return { stop: maskExitSecrets(exit, team), progress: checkpoint }
}

interface ActivityParts {
  execution: Execution
  input: AgentActivityInput
  team: Team
  agent: Agent
  cancellation: ActivityCancellation
  tracker: ProgressTracker
}

async function createActivityContext(
  dependencies: AgentActivityDependencies,
  parts: ActivityParts,
): Promise<AgentActivityContext> {
  const { execution, input, team, agent, cancellation, tracker } = parts
  const runId = execution.workflowId
  const manifest =
    input.setup === team.manifest.hash ? team.manifest : await dependencies.readRecordedManifest(execution, input.setup)
  const recordedAgent = findAgentManifest(manifest, input.role, input.agent) ?? agent.manifest
  const transcript = await dependencies.transcripts.acquire(execution, input.frame, input.add)
  tracker.steps = new StepBuffer(
    transcript,
    (largeSteps) => dependencies.history.store(runId, largeSteps),
    () => tracker.notifyStepAdded(),
  )
  return {
    runId,
    readMemory: (version) => dependencies.history.readMemory(execution, version),
    input,
    team,
    agent,
    driver: DRIVERS[recordedAgent.backend],
    recorded: { team: manifest, agent: recordedAgent },
    transcript: transcript,
    steps: tracker.steps,
    checkpointWriter: tracker.checkpointWriter,
    usageTracker: tracker.usageTracker,
    streamBuffer: tracker.streamBuffer,
    rateLimiter: dependencies.rateLimiter,
    recoveryEpoch: combineRecoveryEpochs(input.doubt, getResetEpoch(input.execution, execution.runId)),
    startedAt: tracker.startedAt,
    yieldSignal: cancellation.yieldSignal,
    abortSignal: cancellation.abortSignal,
    cancellation,
  }
}

export function getExecution({ info }: Context): Execution {
  if (!info.workflowExecution) throw new Error('Only a Fermata run can call this activity')
  return info.workflowExecution
}

export function createMissingTeam(name: string): NotRegistered {
  return { type: 'missing', what: `the team "${name}"` }
}

function createTimeoutExit({ agent }: AgentActivityInput, openCalls: Call[]): ActivityExit {
  const startedToolNames = openCalls.filter((call) => call.startCount > 0).map((call) => call.use.name)
  const unknown =
    startedToolNames.length > 0 ? ` during ${formatNames(startedToolNames)}, whose outcome is unknown` : ''
  return {
    type: 'failed',
    error: createErrorInfo(
      'AGENT_TIMEOUT',
      `"${agent}" exceeded its timeoutMs${unknown}. Raise it, or split the task.`,
      {
        kind: 'timeout',
      },
    ),
  }
}

/** Tries the store up to `STORE_ATTEMPTS` times, because the steps are billed and may hold a side effect's result. */
function buildFinalCheckpoint(tracker: ProgressTracker, concurrency: number): Promise<Checkpoint | undefined> {
  const getDelayMs = (error: unknown, attempt: number): number | undefined => {
    log.warn('Could not store the steps of an agent activity', { attempt, error })
    return attempt < STORE_ATTEMPTS ? getBackoffMs(attempt, { initialMs: 250 }) : undefined
  }
  return retryOnError(() => tracker.buildCheckpoint(getResultByteLimit(concurrency)), getDelayMs).catch(() => undefined)
}

function maskExitSecrets(exit: ActivityExit, team: Team): ActivityExit {
  if (exit.type !== 'failed') return exit
  return {
    ...exit,
    error: { ...exit.error, message: truncate(maskSecrets(exit.error.message, team.secrets), MAX_ERROR_CHARS) },
  }
}
