import {
  ApplicationFailure,
  CancellationScope,
  CancelledFailure,
  condition,
  TemporalFailure,
} from '@temporalio/workflow'
import { getEndCode } from '../../common/conversation/agent-result.ts'
import { hasRule, type Versioned } from '../../common/protocol/format.ts'
import type { RunInput } from '../../common/protocol/run-input.ts'
import type { RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { RunEnd, RunSummary } from '../../common/protocol/workflow-events.ts'
import type { TaskSpec, TaskStatus } from '../../common/tasks/task-spec.ts'
import { createErrorInfo, FermataError, toErrorInfo, toWellFormedError } from '../../common/util/errors.ts'
import { archiveHistorySegment, continueRunAsNew, resolveStartState } from './continue-as-new.ts'
import { createRun, type Run } from './run.ts'
import { RunExecutor, type WorkflowOutcome } from './run-executor.ts'
import { setSignalHandlers } from './signals.ts'
import { StatusPublisher } from './status-publisher.ts'

const MAX_FAILURE_MESSAGE_CHARS = 100_000

const CANCELLED: RunEnd = {
  code: 'cancelled',
  error: createErrorInfo('RUN_CANCELLED', 'The run was cancelled.', { kind: 'cancellation' }),
}

/** The workflow of every run. Callers pass `input` only. Continue-as-new passes `snapshot` and `taskSpecs` too. */
export async function teamRun(input: RunInput, snapshot?: RunSnapshot, taskSpecs?: TaskSpec[]): Promise<RunSummary> {
  const start = resolveStartState(snapshot, taskSpecs)
  const run = createRun(input, start.snapshot, start.taskSpecs)
  const executor = new RunExecutor(run, start.snapshot)
  const publisher = new StatusPublisher(run)
  CancellationScope.current().cancelRequested.catch(() => run.control.halt(CANCELLED))
  run.approvals.resumeRequests()
  setSignalHandlers(run, publisher)

  const outcome = await CancellationScope.nonCancellable(() => runControlLoop(run, executor, publisher))
  run.control.halt(outcome)
  publisher.endCode = outcome.code
  if (outcome.code !== 'ok') run.events.record({ type: 'end', code: outcome.code, error: outcome.error })
  publisher.publish()

  const summary = buildSummary(run, outcome)
  if (outcome.code === 'ok') return summary
  // A lone surrogate outside a payload would shut the worker down.
  const code = outcome.error?.code.toWellFormed()
  // The codec and the payload store process a failure's details, which hold the same text, but not its message.
  const message = run.config.loadedManifest?.keyId
    ? 'See the encrypted details.'
    : outcome.error?.message.slice(0, MAX_FAILURE_MESSAGE_CHARS).toWellFormed()
  if (outcome.code === 'cancelled') throw new CancelledFailure(message, [summary])
  throw ApplicationFailure.create({ type: code, message, nonRetryable: true, details: [summary] })
}

/** Publishes the run's status and continues as new, while `executor` runs it. */
async function runControlLoop(run: Run, executor: RunExecutor, publisher: StatusPublisher): Promise<WorkflowOutcome> {
  let outcome: WorkflowOutcome | undefined
  let bug: unknown
  executor
    .execute()
    .catch((thrown) => toFailedOutcome(run.config, thrown))
    .finally(() => executor.observerStart)
    .then(
      (result) => (outcome = result),
      (thrown) => (bug = thrown),
    )

  const { limiter } = run.control
  const canContinueAsNew = (): boolean => limiter.inFlightCount === 0 && limiter.isContinueAsNewDue
  for (;;) {
    await waitUntilIdle(() => outcome !== undefined || bug !== undefined || publisher.isStale || canContinueAsNew())
    if (bug) throw bug
    if (outcome) return outcome
    publisher.publish()
    if (!canContinueAsNew()) continue

    const segment = await archiveHistorySegment(run)
    await executor.observerStart
    await waitUntilIdle(() => true)
    if (segment && !outcome && !bug && canContinueAsNew()) await continueRunAsNew(run, executor.toSnapshot(), segment)
  }
}

/** Rethrows a bug. That fails the workflow task and not the run, so a release with the fix can replay and continue it. */
function toFailedOutcome(format: Versioned, thrown: unknown): WorkflowOutcome {
  const isExpected = thrown instanceof FermataError || thrown instanceof TemporalFailure
  if (!isExpected && hasRule(format, 'suspendsOnBug')) throw toWellFormedError(thrown)
  const error = toErrorInfo(thrown, 'INTERNAL_ERROR', { kind: 'framework' })
  return { code: getEndCode(error), error }
}

/**
 * Resolves when `predicate` holds and every other function is waiting, so that the state is consistent. The SDK
 * evaluates a condition once immediately, and after that only when nothing else can run.
 */
function waitUntilIdle(predicate: () => boolean): Promise<void> {
  let evaluationCount = 0
  return condition(() => evaluationCount++ > 0 && predicate())
}

function buildSummary({ plan, budget }: Pick<Run, 'plan' | 'budget'>, outcome: WorkflowOutcome): RunSummary {
  const { code, error, output } = outcome
  const { statuses } = plan.table
  const countTasks = (status: TaskStatus): number => statuses.filter((each) => each === status).length
  const [completed, failed] = [countTasks('completed'), countTasks('failed')]
  const tasks = { completed, failed, skipped: statuses.length - completed - failed }
  return { status: code, error, output, verdict: plan.verdict, tasks, tokenUsage: budget.tokenUsage }
}
