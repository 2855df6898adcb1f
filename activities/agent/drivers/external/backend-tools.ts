import { toErrorInfo } from '../../../../common/util/errors.ts'
import {
  defineTool,
  OutcomeUnknownError,
  type Tool,
  type ToolContext,
  type ToolResult,
} from '../../../tools/define-tool.ts'
import { AcpSession } from './acp-session.ts'
import { type Backend, listSecrets } from './backend.ts'
import {
  PERMISSION_TOOL,
  permissionInput,
  REJECT_TOOL,
  type Report,
  rejectInput,
  START_TOOL,
  startInput,
} from './calls.ts'
import { storeIdleSession, takeIdleSession } from './idle-sessions.ts'
import { runProcess } from './run-process.ts'

const DEFAULT_TIMEOUT_MS = 3_600_000

/** Creates the tools that run an external agent. Each call lasts until the agent finishes or requests a permission. */
export function createBackendTools(backend: Backend, { asksPerson }: { asksPerson: boolean }): Tool[] {
  // A truncated report could not be parsed. The backend enforces its own `maxOutputChars`.
  const sharedConfig = {
    secrets: listSecrets(backend),
    maxOutputChars: Number.MAX_SAFE_INTEGER,
    timeoutMs: backend.timeoutMs ?? DEFAULT_TIMEOUT_MS,
  }
  const start = defineTool({
    ...sharedConfig,
    name: START_TOOL,
    description: 'Gives the prompt to the outside agent.',
    inputSchema: startInput,
    consequential: true,
    execute: ({ prompt }, context) => toToolResult(startBackend(backend, prompt, context)),
  })
  if (backend.kind === 'process') return [start]

  const permission = defineTool({
    ...sharedConfig,
    name: PERMISSION_TOOL,
    description: 'Lets the outside agent do what it has asked to, once.',
    inputSchema: permissionInput,
    consequential: true,
    requireApproval: asksPerson,
    execute: ({ ticket }, context) => toToolResult(resumeSession(ticket, 'allow', context)),
  })
  const reject = defineTool({
    ...sharedConfig,
    name: REJECT_TOOL,
    description: 'Tells the outside agent that it may not do what it has asked to.',
    inputSchema: rejectInput,
    consequential: false,
    execute: ({ ticket }, context) => toToolResult(resumeSession(ticket, 'reject', context)),
  })
  return [start, permission, reject]
}

async function startBackend(backend: Backend, prompt: string, context: ToolContext): Promise<Report> {
  if (backend.kind === 'process') return runProcess(backend, prompt, context)
  // An earlier attempt may have stored an idle session without recording its result.
  await takeIdleSession(context)?.end()
  return readNextReport(await AcpSession.start(backend, prompt, context), context)
}

async function resumeSession(ticket: string, answer: 'allow' | 'reject', context: ToolContext): Promise<Report> {
  const session = takeIdleSession(context)
  if (session?.answer(ticket, answer)) return readNextReport(session, context)
  await session?.end()
  if (context.isRepeat) return { type: 'lost' }
  throw new OutcomeUnknownError('The outside agent that asked is gone. Running it again starts its task afresh.')
}

async function readNextReport(session: AcpSession, context: ToolContext): Promise<Report> {
  const report = await session.next(context.abortSignal)
  if (report.type === 'asking' && !context.abortSignal.aborted) storeIdleSession(context, session)
  else await session.end()
  return report
}

async function toToolResult(work: Promise<Report>): Promise<ToolResult> {
  const report = await work.catch(
    (thrown): Report => ({ type: 'failed', error: toErrorInfo(thrown, 'BACKEND_FAILED', { kind: 'tool' }) }),
  )
  if (report.type === 'failed' && report.error.code === 'OUTCOME_UNKNOWN')
    throw new OutcomeUnknownError(report.error.message)
  return { data: report, isError: report.type === 'failed' }
}
