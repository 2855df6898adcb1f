import { type Context, Hono } from 'hono'
import type { AgentResult } from '../common/conversation/agent-result.ts'
import { checkDecision } from '../common/protocol/approvals.ts'
import { FermataError } from '../common/util/errors.ts'
import { buildPendingApproval, buildPendingApprovals } from '../history/views/approval-views.ts'
import type { TeamRunResult } from '../history/views/results.ts'
import { buildTeamResult } from '../history/views/run-views.ts'
import { buildEvidence } from '../viewer/evidence.ts'
import { buildRunView } from '../viewer/run-view.ts'
import { Access, type Authorize, createReadAction } from './access.ts'
import { streamEvents } from './event-stream.ts'
import { readBody } from './guards.ts'
import type { Settings } from './options.ts'
import type { OpenRuns } from './run-cache.ts'

/** Routes that read one run and decide its approvals. */
export function createRunRoutes(runs: OpenRuns, { authorize, page, onError }: Settings): Hono {
  const routes = new Hono()
  const open = (context: Context): ReturnType<OpenRuns['openAuthorized']> =>
    runs.openAuthorized(context, createReadAction)

  routes.get('/', async (context) => context.json(await (await open(context)).handle.status()))
  routes.get('/events', async (context) => streamEvents(context, await open(context), onError))
  routes.get('/approvals', async (context) => {
    return context.json({ approvals: await buildPendingApprovals((await open(context)).source) })
  })
  routes.get('/result', async (context) => {
    const { source, grant } = await open(context)
    if (source.projection.end) return context.json(serializeResult(await buildTeamResult(source), grant.includeContent))
    throw new FermataError('RUN_NOT_ENDED', 'The run has not ended. Follow its events until "run_end".')
  })
  routes.post('/decisions', (context) => handleDecision(context, runs, authorize))
  if (!page) return routes

  routes.get('/view', async (context) => {
    const { handle, source, grant } = await open(context)
    const view = await buildRunView(source, grant)
    // History does not show that no worker has started the run, so get the message from `status()`.
    const message = view.state === 'running' ? (await handle.status()).message : view.message
    return context.json({ ...view, message, webUrl: await handle.url() })
  })
  routes.get('/evidence', async (context) => {
    const { source, grant } = await open(context)
    return context.json(await buildEvidence(source, grant, context.req.query('of') ?? ''))
  })
  return routes
}

async function handleDecision(context: Context, runs: OpenRuns, authorize: Authorize): Promise<Response> {
  const body = await readBody(context)
  if ('reviewer' in body)
    throw new FermataError('INVALID_DECISION', 'A decision cannot name its reviewer: the server knows who you are.')
  const { reviewer: _, ...decision } = checkDecision({ ...body, reviewer: { id: 'unknown' } })
  // Loading the approval reads the run's history, so the caller must first be authorized to `read`.
  const { handle, source, about } = await runs.openAuthorized(context, createReadAction)
  const requested = source.projection.approvals.get(decision.requestId)
  const approval = requested && (await buildPendingApproval(source, requested))
  const grant = await new Access(authorize, context.req.raw).requireGrant({
    action: 'decide',
    ...about,
    decision,
    approval,
  })
  if (!grant.reviewer)
    throw new FermataError('FORBIDDEN', 'You may not decide, as the server names no reviewer for you.')
  // Do not send the decision: it could apply to a request that opens later, which `authorize` has not checked.
  if (!approval) return context.json({ outcome: 'stale' })
  return context.json(await handle.decide({ ...decision, reviewer: grant.reviewer }))
}

function serializeResult(result: TeamRunResult, includeContent = false): object {
  const omitContent = ({ messages, toolCalls, ...rest }: AgentResult): object =>
    includeContent ? { ...rest, messages, toolCalls } : rest
  const byKey = (results: Map<string, AgentResult>): object =>
    Object.fromEntries([...results].map(([key, each]) => [key, omitContent(each)]))
  return { ...result, taskResults: byKey(result.taskResults), agentResults: byKey(result.agentResults) }
}
