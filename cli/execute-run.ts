import { once } from 'node:events'
import { accessSync, constants, lstatSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { createPlanArtifact, type RunHandle, type TeamRunResult } from '../client/index.ts'
import { getErrorMessage } from '../common/util/errors.ts'
import { Fermata, type Team } from '../worker/fermata.ts'
import { createInterruptSignal, type StopSignal } from './action.ts'
import { applyFlags, getServerFlags, withServer } from './connection.ts'
import { createFileError, createUsageError, EXIT } from './errors.ts'
import { withConnectedTeams } from './files/connect-teams.ts'
import { writeDashboard, writeNewFile } from './files/output-files.ts'
import type { TeamFile } from './files/team-file.ts'
import type { ExecutionFlags } from './flags.ts'
import { indentLine, NextCommands } from './next-commands.ts'
import { printLine, printNotice, type Report, toJson } from './terminal/output.ts'
import { runInteractively } from './terminal/run-interactively.ts'
import { formatPlain } from './terminal/text.ts'
import { formatHeading, formatResult, formatTasks, toResultJson } from './views/run.ts'

type RunReport = Report & { json: object; lines: string[] }

interface RunExecution {
  /** Starts the run, or returns an existing one. */
  getHandle(fermata: Fermata, team: Team): Promise<RunHandle>
  /** Whether to move the run to this process's task queue, after its heading is printed. */
  restore?: boolean
}

/** Executes one run on an in-process worker until it ends, is suspended or the process is interrupted. */
export function executeRun(file: TeamFile, flags: ExecutionFlags, execution: RunExecution): Promise<Report> {
  checkOutputPaths(flags)
  const options = applyFlags(flags, file.orchestrator)
  const commands = new NextCommands({ ...getServerFlags(options), dotenv: flags.dotenv })
  return withConnectedTeams([file], (config) =>
    withServer(options, async (connected) => {
      await using fermata = new Fermata(connected)
      const interruptSignal = createInterruptSignal()
      const interrupted = once(interruptSignal, 'abort').then(() => undefined)
      const team = fermata.createTeam(config.name, config)
      const handle = await execution.getHandle(fermata, team)
      const resumeCommand = commands.formatResume(handle.id, file.path, flags)
      printLine(...(await formatHeading(handle, config.name)), '')
      const settled = execution.restore
        ? fermata.restore(team, { runId: handle.id }).then(() => handle.settled())
        : handle.settled()
      const result = await Promise.race([interrupted, runInteractively(handle, settled, interruptSignal)])
      if (!result) return reportInterruption(handle.id, resumeCommand, interruptSignal.reason)
      return await writeOutputs(buildRunReport(result, flags, commands, resumeCommand), handle, result, flags)
    }),
  )
}

/** Prints `resume` before the wait for in-flight tool calls, which a second Ctrl-C may abort. */
function reportInterruption(runId: string, resume: string, signal: StopSignal): Report {
  printNotice('', 'Stopping. The run is not cancelled, and its work is kept. To resume:', indentLine(resume))
  return { json: { runId, interrupted: true, next: { resume } }, lines: [], exitCode: EXIT[signal] }
}

function buildRunReport(
  result: TeamRunResult,
  flags: ExecutionFlags,
  commands: NextCommands,
  resume: string,
): RunReport {
  const isPlan = flags.output !== undefined && result.success
  const lines = isPlan ? [...formatTasks(result.tasks), ''] : formatResult(result)
  const json = toResultJson(result, flags.includeMessages)
  if (result.status.code !== 'suspended') return { json, lines, exitCode: result.success ? EXIT.ok : EXIT.failed }

  const approve = result.pendingApprovals.map((approval) => commands.formatApprove(approval))
  const approvalAdvice = [
    'To see what the run waits for:',
    indentLine(commands.formatApprovals(result.identity.runId)),
    'To approve (reject takes the same arguments):',
    ...approve.map(indentLine),
  ]
  return {
    json: { ...json, next: { approve, resume } },
    lines,
    advice: [...(approve.length > 0 ? approvalAdvice : []), 'To resume:', indentLine(resume)],
    exitCode: EXIT.suspended,
  }
}

/** Throws if the `output` or `dashboard` path exists or is not writable. Called before the run incurs any cost. */
function checkOutputPaths({ output, dashboard, includeContent }: ExecutionFlags): void {
  if (includeContent && !dashboard) throw createUsageError('--include-content needs --dashboard.')
  const paths = [output, dashboard].filter((path) => typeof path === 'string')
  if (new Set(paths.map((path) => resolve(path))).size < paths.length) {
    throw createUsageError('--output and --dashboard name the same file.')
  }
  for (const path of paths) {
    try {
      accessSync(join(dirname(path), '/'), constants.W_OK)
      if (lstatSync(path, { throwIfNoEntry: false })) throw new Error('it exists, and is never overwritten')
    } catch (error) {
      throw createFileError('write', path, error)
    }
  }
}

/** Writes the `output` and `dashboard` files. A write error is reported, not thrown, so the result still prints. */
async function writeOutputs(
  report: RunReport,
  handle: RunHandle,
  result: TeamRunResult,
  { output, dashboard, includeContent }: ExecutionFlags,
): Promise<Report> {
  const files: Record<string, string> = {}
  const errors: string[] = []

  async function tryWrite(kind: string, write: () => Promise<string>): Promise<void> {
    try {
      files[kind] = await write()
    } catch (error) {
      errors.push(formatPlain(`Error: ${getErrorMessage(error)}`))
    }
  }

  if (output && result.success) await tryWrite('plan', () => writeNewFile(output, toJson(createPlanArtifact(result))))
  if (dashboard) {
    const path = dashboard === true ? undefined : dashboard
    await tryWrite('dashboard', async () => writeDashboard(await handle.source(), path, { includeContent }))
  }
  return {
    json: { ...report.json, files },
    lines: [...report.lines, ...Object.values(files).map((path) => formatPlain(`Wrote ${path}.`))],
    advice: [...errors, ...(report.advice ?? [])],
    exitCode: errors.length > 0 && report.exitCode === EXIT.ok ? EXIT.usage : report.exitCode,
  }
}
