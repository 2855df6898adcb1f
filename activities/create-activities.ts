import { Context } from '@temporalio/activity'
import { LRUCache } from 'lru-cache'
import { type Activities, AGENT_ACTIVITIES, type ManifestResult } from '../common/protocol/activities.ts'
import type { LocalStreams, NotRegistered } from '../common/protocol/agent-activity.ts'
import { isNewerFormat, type Versioned } from '../common/protocol/format.ts'
import type { Execution, RunHistoryReader } from '../common/protocol/history-reader.ts'
import type { TeamManifest } from '../common/protocol/team-manifest.ts'
import { toErrorInfo, toWellFormedError } from '../common/util/errors.ts'
import {
  type AgentActivityDependencies,
  createMissingTeam,
  executeAgentActivity,
  getExecution,
} from './agent/agent-activity.ts'
import { TranscriptCache } from './agent/checkpoint/transcript-cache.ts'
import { checkDecision, notifyReviewers, type RunContext, runGate } from './callbacks/approval-activities.ts'
import { accessMemoryStore, invokeProfiler, invokeReplanner, invokeRouter } from './callbacks/policy-activities.ts'
import { assertPricesKnown } from './models/pricing.ts'
import { RateLimiter } from './models/routing.ts'
import type { FindTeam, Team } from './team.ts'

export function createActivities(findTeam: FindTeam, history: RunHistoryReader, streams: LocalStreams): Activities {
  const manifests = new LRUCache<string, TeamManifest, Execution>({
    max: 200,
    ignoreFetchAbort: true,
    fetchMethod: (_hash, _stale, { context }) => history.readManifest(context),
  })
  const dependencies: AgentActivityDependencies = {
    findTeam,
    history,
    streams,
    rateLimiter: new RateLimiter(),
    transcripts: new TranscriptCache(history),
    readRecordedManifest: (context, hash) => manifests.forceFetch(hash, { context }),
  }
  const runAgent: Activities['fermataTask'] = (input) => executeAgentActivity(dependencies, input)
  const withTeam = async <Result>(
    name: string,
    work: (run: RunContext) => Result | Promise<Result>,
  ): Promise<Result | NotRegistered> => {
    const execution = getExecution(Context.current())
    const team = findTeam(name, execution.workflowId)
    return team ? work({ team, execution, history }) : createMissingTeam(name)
  }

  return guardActivities({
    fermataSetup: ({ team, needsPrices }) => withTeam(team, (run) => buildManifestResult(run.team, needsPrices)),
    fermataPlan: runAgent,
    fermataTask: runAgent,
    fermataSynthesis: runAgent,
    fermataJudge: runAgent,
    fermataSubAgent: runAgent,
    fermataHandler: runAgent,
    fermataRoute: (request) => withTeam(request.team, (run) => runWithHeartbeats(() => invokeRouter(run, request))),
    fermataProfile: (request) => withTeam(request.team, (run) => runWithHeartbeats(() => invokeProfiler(run, request))),
    fermataReplan: (request) => withTeam(request.team, (run) => runWithHeartbeats(() => invokeReplanner(run, request))),
    fermataMemory: (request) =>
      withTeam(request.team, (run) => runWithHeartbeats(() => accessMemoryStore(run, request))),
    fermataGate: (input) => withTeam(input.team, (run) => runWithHeartbeats(() => runGate(run, input))),
    fermataCheckDecision: (request) => withTeam(request.team, (run) => checkDecision(run, request)),
    fermataNotify: ({ team, requestId }) =>
      withTeam(team, (run) => runWithHeartbeats(() => notifyReviewers(run, requestId))),
    fermataSeal: () => runWithHeartbeats(() => history.archiveHistorySegment(getExecution(Context.current()))),
  })
}

/** Returns `NotRegistered` for input in a newer stored format, and makes the strings in thrown errors well-formed. */
function guardActivities(activities: Activities): Activities {
  const guarded = Object.entries(activities).map(([name, activity]) => {
    const guard = async ({ formatVersion, ...input }: Versioned = {}): Promise<unknown> => {
      if (isNewerFormat({ formatVersion })) {
        const missing: NotRegistered = { type: 'missing', what: `a release that reads stored format ${formatVersion}` }
        return Object.values<string>(AGENT_ACTIVITIES).includes(name) ? { stop: missing } : missing
      }
      return Promise.try(activity, input).catch((error) => Promise.reject(toWellFormedError(error)))
    }
    return [name, guard]
  })
  return Object.fromEntries(guarded)
}

function buildManifestResult(team: Team, needsPrices: boolean): ManifestResult {
  try {
    if (needsPrices) assertPricesKnown(team)
    return { type: 'setup', setup: team.manifest }
  } catch (error) {
    return { type: 'setup', setup: team.manifest, fault: toErrorInfo(error, 'UNKNOWN_PRICE', {}) }
  }
}

/** Heartbeats while `work` runs, and rejects when the activity is cancelled or the worker shuts down. */
async function runWithHeartbeats<Result>(work: () => Promise<Result>): Promise<Result> {
  const context = Context.current()
  const timer = setInterval(() => context.heartbeat(), (context.info.heartbeatTimeoutMs ?? 0) / 5)
  try {
    return await Promise.race([work(), context.cancelled])
  } finally {
    clearInterval(timer)
  }
}
