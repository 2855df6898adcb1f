import { type Command, Option } from 'commander'
import type { VerifiedRun, VerifiedRuns } from '../../client/verify/verify-all.ts'
import type { Verification } from '../../client/verify/verify-run.ts'
import { createAction } from '../action.ts'
import { applyFlags, assertHasRuns, withClient, withServer } from '../connection.ts'
import { createUsageError, EXIT } from '../errors.ts'
import { parsePositiveInteger, type ServerFlags } from '../flags.ts'
import { isFilePath, withExportFile } from '../run-source.ts'
import { printLine, type Report } from '../terminal/output.ts'
import { color, formatCount, formatMarked } from '../terminal/text.ts'

interface VerifyFlags extends ServerFlags {
  head?: string
  all?: boolean
  recent?: number
}

export function addVerifyCommand(program: Command): void {
  program
    .command('verify [run-or-file]')
    .description('check and replay a run or an exported file')
    .addOption(new Option('--head <hash>', 'the head hash from an earlier receipt').conflicts('all'))
    .option('--all', 'every open run and the recent ones, as before a deploy')
    .option('--recent <count>', 'how many ended runs --all includes (default: 50)', parsePositiveInteger)
    .action(
      createAction((runOrFile: string | undefined, flags: VerifyFlags) => {
        if (flags.all && runOrFile === undefined) return verifyAllRuns(flags)
        if (!flags.all && runOrFile !== undefined) return verifyOneRun(runOrFile, flags)
        throw createUsageError('Give one of these: a run, an exported file, or --all.')
      }),
    )
}

async function verifyOneRun(runOrFile: string, flags: VerifyFlags): Promise<Report> {
  if (flags.recent) throw createUsageError('--recent needs --all.')
  const { checkHead } = await import('../../client/verify/hash-chain.ts')
  const { verifyRun } = await import('../../client/verify/verify-run.ts')
  const options = { head: flags.head }
  checkHead(options)
  const json = await (isFilePath(runOrFile)
    ? withExportFile(runOrFile, (exported) => verifyRun(exported, options))
    : withClient(flags, (client) => client.getRun(runOrFile).verify(options)))
  return { json, lines: formatVerification(json), exitCode: json.ok ? EXIT.ok : EXIT.failed }
}

async function verifyAllRuns({ recent, ...flags }: VerifyFlags): Promise<Report> {
  const { verifyAll } = await import('../../client/verify/verify-all.ts')
  const { TemporalConnection } = await import('../../history/connection/temporal-connection.ts')
  const { resolveTarget } = await import('../../history/connection/temporal-options.ts')
  const options = applyFlags(flags)
  await assertHasRuns(options)
  const json = await withServer(options, async ({ temporal }) => {
    const connection = await TemporalConnection.connect(resolveTarget(temporal))
    return verifyAll(connection, { recent, onRun: (run) => printLine(...formatVerifiedRun(run)) }).finally(() =>
      connection.close(),
    )
  })
  return { json, lines: [formatVerifiedRuns(json)], exitCode: json.ok ? EXIT.ok : EXIT.failed }
}

const formatFailure = (failure: string): string => formatMarked(color.red('✗'), failure)

function formatVerification(verification: Verification): string[] {
  const { ok, runId, steps, modelCalls, failures, expiredExecutions: expired } = verification
  if (!ok) return [formatMarked(color.red('Mismatch.'), `${runId} is not as recorded.`), ...failures.map(formatFailure)]
  const checked = `${formatCount(steps, 'step')} and ${formatCount(modelCalls, 'model request')}`
  return [
    formatMarked(color.green('Verified.'), `The ${checked} of ${runId} are as recorded.`),
    ...(expired > 0
      ? [`Retention had removed ${formatCount(expired, 'execution')}, whose steps were checked but not replayed.`]
      : []),
    formatHead(verification),
  ]
}

function formatHead({ recordsAfterHead: after }: Verification): string {
  if (after === undefined)
    return color.dim("A forgery with every hash recomputed would pass too. Give a receipt's --head to rule it out.")
  if (after === 0) return 'The head hash covers the whole record.'
  return color.yellow(
    `The head hash predates the run's last ${formatCount(after, 'record')}, and covers only the rest.`,
  )
}

function formatVerifiedRun({ runId, state, ok, failures }: VerifiedRun): string[] {
  const lines = failures.map((failure) => formatMarked(`  ${color.red('✗')}`, failure))
  return [formatMarked(ok ? color.green('✓') : color.red('✗'), `${runId} (${state})`), ...lines]
}

function formatVerifiedRuns({ ok, runs }: VerifiedRuns): string {
  if (runs.length === 0) return 'There are no runs to verify.'
  if (ok) return formatMarked(color.green('Verified.'), `${formatCount(runs.length, 'run')} passed on this code.`)
  const failed = runs.filter((run) => !run.ok)
  return formatMarked(
    color.red('Mismatch.'),
    `${failed.length} of ${formatCount(runs.length, 'run')} failed on this code.`,
  )
}
