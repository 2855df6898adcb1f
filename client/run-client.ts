import type { PendingApproval } from '../common/protocol/approvals.ts'
import type { PlanArtifact } from '../common/protocol/plan-artifact.ts'
import { DEFAULT_TASK_QUEUE } from '../common/protocol/run-input.ts'
import type { TaskInput } from '../common/tasks/task-spec.ts'
import { FermataError } from '../common/util/errors.ts'
import { isRecord } from '../common/util/fields.ts'
import { toSingleLine } from '../common/util/text.ts'
import { LazyConnection } from '../history/connection/lazy-connection.ts'
import { TemporalConnection } from '../history/connection/temporal-connection.ts'
import { resolveTarget, type TemporalOptions } from '../history/connection/temporal-options.ts'
import type { ConsensusResult, ParallelResult, TeamRunResult } from '../history/views/results.ts'
import { buildConsensusResult, buildParallelResult, buildTeamResult } from '../history/views/run-views.ts'
import { createAbortableHandle } from './abortable-handle.ts'
import { listRuns } from './listing/list-runs.ts'
import type { ListedRun } from './listing/listed-run.ts'
import { queryRuns, type RunPage } from './listing/query-runs.ts'
import type { ListOptions, RunQuery } from './option-schemas.ts'
import { type BuildResult, RunHandle, type StartFork } from './run-handle.ts'
import { deleteRun } from './runs/delete-run.ts'
import {
  buildPlanSpec,
  buildRunRequest,
  type ConsensusOptions,
  type GraphOptions,
  type PlanRunOptions,
  type RunOptions,
  type RunSpec,
  startRun,
  type TeamRunOptions,
} from './runs/start-run.ts'
import { type ScheduledRun, Schedules } from './schedules/schedules.ts'
import { type VerifiedRuns, type VerifyAllOptions, verifyAll } from './verify/verify-all.ts'

type AgentPrompt = { agent: string; prompt: string }

/** A worker in the client's process. It holds the teams, so it validates and starts the client's runs. */
export interface LocalRunner<TeamRef, Overrides, Member> {
  readonly connection: LazyConnection
  startTeamRun<Result>(
    team: TeamRef,
    spec: RunSpec<Member>,
    options: (RunOptions & Overrides) | undefined,
    buildResult: BuildResult<Result>,
  ): Promise<RunHandle<Result>>
  /** Starts a fork of a run that was looked up by id, and so has only its team's name. */
  startFork: StartFork<TeamRunResult>
  /** Throws if another process could not start the run later. */
  buildScheduledRun(team: TeamRef, spec: RunSpec, options: TeamRunOptions): ScheduledRun
  /** Starts polling `taskQueue` if it is this worker's. */
  startPolling(taskQueue: string): Promise<void>
  /** Stops the worker and closes `connection`. */
  close(): Promise<void>
}

/**
 * The methods that `FermataClient` and `Fermata` share. Each `start…` method resolves once the run has started, and each
 * `run…` method when it ends or is suspended.
 *
 * Without a `localWorker`, a team (`TeamRef`) and a judge or proposer (`Member`) are names that a remote worker resolves.
 * With one they can be configurations, and a run's options can include `Overrides`.
 */
export class RunClient<TeamRef = string, Overrides = object, Member = string> {
  private readonly clientOptions: { temporal?: TemporalOptions }
  private readonly localWorker?: LocalRunner<TeamRef, Overrides, Member>
  private readonly connection: LazyConnection
  readonly schedules = new Schedules<TeamRef>({
    connect: () => this.connection.get(),
    buildScheduledRun: (team, spec, options) =>
      this.localWorker?.buildScheduledRun(team, spec, options) ?? this.buildRemoteRun(team as string, spec, options),
    startPolling: async (taskQueue) => this.localWorker?.startPolling(taskQueue),
  })

  constructor(options: { temporal?: TemporalOptions }, localWorker?: LocalRunner<TeamRef, Overrides, Member>) {
    this.clientOptions = options
    this.localWorker = localWorker
    this.connection =
      localWorker?.connection ??
      new LazyConnection(async () => TemporalConnection.connect(resolveTarget(options.temporal)))
  }

  /** Routes the goal, plans it, runs the tasks and writes a final answer. */
  async startTeam(team: TeamRef, goal: string, options?: TeamRunOptions<Member> & Overrides): Promise<RunHandle> {
    return this.startGraph(team, { goal }, options)
  }

  async startTasks(
    team: TeamRef,
    tasks: TaskInput<Member>[],
    options?: GraphOptions<Member> & Overrides,
  ): Promise<RunHandle> {
    return this.startGraph(team, { tasks }, options)
  }

  /** Runs a stored plan, with no planning. */
  async startFromPlan(
    team: TeamRef,
    plan: PlanArtifact,
    options?: PlanRunOptions<Member> & Overrides,
  ): Promise<RunHandle> {
    const { synthesis, ...rest } = options ?? {}
    return this.startGraph(team, buildPlanSpec(plan, synthesis), rest as Overrides & RunOptions)
  }

  /** Sends each prompt to its agent, concurrently. */
  async startParallel(
    team: TeamRef,
    prompts: AgentPrompt[],
    options?: RunOptions & Overrides,
  ): Promise<RunHandle<ParallelResult>> {
    if (
      !Array.isArray(prompts) ||
      !prompts.every((each) => typeof each?.agent === 'string' && typeof each.prompt === 'string')
    )
      throw new FermataError(
        'INVALID_INPUT',
        "runParallel needs an array of { agent, prompt }: an agent's name, and text.",
      )
    const tasks = prompts.map(({ agent, prompt }) => ({
      title: toSingleLine(prompt.trimStart(), 80),
      prompt,
      assignee: agent,
    }))
    return this.start(team, { tasks }, options, buildParallelResult)
  }

  /** Sends `prompt` to `proposer`, and the answer to `judges`. */
  async startConsensus(
    team: TeamRef,
    prompt: string,
    options: ConsensusOptions<Member> & Overrides,
  ): Promise<RunHandle<ConsensusResult>> {
    const { proposer, judges, mode, quorum, maxRounds, onDissent, judgePrompt: given, ...rest } = options ?? {}
    const [agent, ...coProposers] = [proposer ?? []].flat() as Member[]
    if (!agent || !Array.isArray(judges))
      throw new FermataError('INVALID_INPUT', 'runConsensus needs { proposer, judges }, each naming agents.')
    const names = judges.map((judge) => String(isRecord(judge) ? judge.name : judge))
    const judgePrompt =
      typeof given === 'function' ? Object.fromEntries(names.map((name) => [name, given(name)])) : given
    const consensus = { coProposers, judges, mode, quorum, maxRounds, onDissent, judgePrompt }
    return this.start(team, { prompt, agent, consensus }, rest as Overrides & RunOptions, buildConsensusResult)
  }

  async runTeam(team: TeamRef, goal: string, options?: TeamRunOptions<Member> & Overrides): Promise<TeamRunResult> {
    return (await this.startTeam(team, goal, options)).settled()
  }

  async runTasks(
    team: TeamRef,
    tasks: TaskInput<Member>[],
    options?: GraphOptions<Member> & Overrides,
  ): Promise<TeamRunResult> {
    return (await this.startTasks(team, tasks, options)).settled()
  }

  async runFromPlan(
    team: TeamRef,
    plan: PlanArtifact,
    options?: PlanRunOptions<Member> & Overrides,
  ): Promise<TeamRunResult> {
    return (await this.startFromPlan(team, plan, options)).settled()
  }

  async runParallel(team: TeamRef, prompts: AgentPrompt[], options?: RunOptions & Overrides): Promise<ParallelResult> {
    return (await this.startParallel(team, prompts, options)).settled()
  }

  async runConsensus(
    team: TeamRef,
    prompt: string,
    options: ConsensusOptions<Member> & Overrides,
  ): Promise<ConsensusResult> {
    return (await this.startConsensus(team, prompt, options)).settled()
  }

  getRun(runId: string): RunHandle {
    return new RunHandle(runId, {
      connect: this.connection.get,
      buildResult: buildTeamResult,
      startFork: (spec, options, teamName) =>
        this.localWorker?.startFork(spec, options, teamName) ??
        this.startRemoteRun(teamName, spec, options, buildTeamResult),
    })
  }

  async listRuns(options: ListOptions = {}): Promise<ListedRun[]> {
    return listRuns(await this.connection.get(), options)
  }

  /** One page of the runs that match, newest first. */
  async queryRuns(query: RunQuery = {}): Promise<RunPage> {
    return queryRuns(await this.connection.get(), query)
  }

  /** Permanently deletes an ended run from the server. */
  async deleteRun(runId: string): Promise<void> {
    return deleteRun(await this.connection.get(), runId)
  }

  /** The pending approvals of every open run. */
  async listApprovals(): Promise<PendingApproval[]> {
    const approvals: PendingApproval[] = []
    for (const { runId, pendingCount } of await this.listRuns({ open: true })) {
      if (pendingCount > 0) approvals.push(...(await this.getRun(runId).approvals()))
    }
    return approvals
  }

  /** Replays the open and recent runs on this release, as a check before a deploy. */
  async verifyAll(options?: VerifyAllOptions): Promise<VerifiedRuns> {
    return verifyAll(await this.connection.get(), options)
  }

  /** Closes this client. Does not cancel any run. */
  close(): Promise<void> {
    return (this.localWorker ?? this.connection).close()
  }

  /** Calls `close()`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close()
  }

  protected start<Result>(
    team: TeamRef,
    spec: RunSpec<Member>,
    options: (RunOptions & Overrides) | undefined,
    buildResult: BuildResult<Result>,
  ): Promise<RunHandle<Result>> {
    return (
      this.localWorker?.startTeamRun(team, spec, options, buildResult) ??
      this.startRemoteRun(team as string, spec as RunSpec, options, buildResult)
    )
  }

  private startGraph(
    team: TeamRef,
    spec: RunSpec<Member>,
    options: (GraphOptions<Member> & Overrides) | undefined,
  ): Promise<RunHandle> {
    if (options !== undefined && !isRecord(options))
      throw new FermataError('INVALID_INPUT', 'The options must be an object.')
    const { verifyJudges, ...rest } = options ?? {}
    return this.start(
      team,
      { ...spec, verifyJudges } as RunSpec<Member>,
      rest as Overrides & RunOptions,
      buildTeamResult,
    )
  }

  private async startRemoteRun<Result>(
    team: string,
    spec: RunSpec,
    options: RunOptions | undefined,
    buildResult: BuildResult<Result>,
  ): Promise<RunHandle<Result>> {
    const { request, taskQueue } = this.buildRemoteRun(team, spec, options)
    const connection = await this.connection.get()
    const { reader } = await startRun(connection, request, taskQueue)
    return createAbortableHandle(connection, request, {
      connect: this.connection.get,
      buildResult,
      reader,
      startFork: (forkSpec, forkOptions) => this.startRemoteRun(team, forkSpec, forkOptions, buildResult),
    })
  }

  private buildRemoteRun(team: string, spec: RunSpec, options: TeamRunOptions | undefined): ScheduledRun {
    const taskQueue = this.clientOptions.temporal?.taskQueue ?? DEFAULT_TASK_QUEUE
    return { request: buildRunRequest({ ...spec, team }, options), taskQueue }
  }
}
