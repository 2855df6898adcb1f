import { type Command, InvalidArgumentError } from 'commander'
import type { RecordedRun } from '../../evaluation/score-runs.ts'
import { createAction } from '../action.ts'
import { applyFlags, assertHasRuns } from '../connection.ts'
import { createUsageError, EXIT } from '../errors.ts'
import { collectList, parseNonBlank, parsePositiveInteger } from '../flags.ts'
import type { ScoringFlags } from '../run-evaluation.ts'
import { isFilePath, readExportSource } from '../run-source.ts'
import type { Report } from '../terminal/output.ts'

interface SetFlags extends ScoringFlags {
  set: string
  target: string
  scorers?: string
  repeats?: number
  tags?: string[]
}

const REPORT_FORMATS = ['json', 'markdown', 'junit']
const SCORERS_HELP = 'a module that exports an array of scorers'
const GATE_HELP = 'the thresholds that the scores must meet'
const BASELINE_HELP = 'an earlier JSON report to compare with'

export function addEvalCommand(program: Command): void {
  const evaluation = program.command('eval').description('score a target or recorded runs, and gate on the scores')
  const run = evaluation
    .command('run')
    .description("run a set's cases on a target, and score the outputs")
    .requiredOption('--set <file>', 'cases, in JSON, YAML, TOML, JavaScript or TypeScript', parseNonBlank)
    .requiredOption(
      '--target <file>',
      'a team file, or a module that exports a function or { target, scorers }',
      parseNonBlank,
    )
    .option('--scorers <file>', SCORERS_HELP, parseNonBlank)
    .option('--repeats <n>', 'runs of each case (default: 1)', parsePositiveInteger)
    .option('--tags <a,b>', 'only the cases with one of these tags', collectList)
  addScoringFlags(run).action(createAction(runSet))

  const score = evaluation
    .command('score <run-or-file...>')
    .description('score runs or exported files, with no rerun')
    .requiredOption('--scorers <file>', SCORERS_HELP, parseNonBlank)
    .option('--set <file>', "the runs' cases, for their expected values", parseNonBlank)
  addScoringFlags(score).action(createAction(scoreRecordedRuns))

  evaluation
    .command('gate')
    .description('check a report against a gate')
    .requiredOption('--report <file>', 'a JSON report', parseNonBlank)
    .requiredOption('--gate <file>', GATE_HELP, parseNonBlank)
    .option('--baseline <file>', BASELINE_HELP, parseNonBlank)
    .action(createAction(checkGate))
}

function addScoringFlags(command: Command): Command {
  return command
    .option('--concurrency <n>', 'concurrent samples (default: 2)', parsePositiveInteger)
    .option('--report <format>', 'json (the default), markdown or junit (repeatable)', collectFormats)
    .option('--meta <key=value>', 'metadata for the report (repeatable)', collectMetadata)
    .option('--out <directory>', 'the output directory', parseNonBlank, 'eval-results')
    .option('--gate <file>', GATE_HELP, parseNonBlank)
    .option('--baseline <file>', `${BASELINE_HELP}; needs --gate`, parseNonBlank)
    .option('--eval-id <id>', 'name the evaluation; the id of an earlier one resumes it', parseNonBlank)
    .option('--redo-effects', 'confirm that resuming may repeat the side effects of interrupted runs')
}

function collectFormats(list: string, previous: string[] = []): string[] {
  const formats = collectList(list, previous)
  if (formats.every((format) => REPORT_FORMATS.includes(format))) return formats
  throw new InvalidArgumentError(`It must be one of ${REPORT_FORMATS.join(', ')}.`)
}

function collectMetadata(pair: string, previous: Record<string, string> = {}): Record<string, string> {
  const index = pair.indexOf('=')
  if (index > 0) return { ...previous, [pair.slice(0, index)]: pair.slice(index + 1) }
  throw new InvalidArgumentError('It must be key=value.')
}

async function runSet(flags: SetFlags): Promise<Report> {
  const { runEvalSet } = await import('../../evaluation/run-eval-set.ts')
  const { readScorersFile, readSetFile, readTargetFile } = await import('../files/eval-files.ts')
  const { runEvaluation } = await import('../run-evaluation.ts')
  const set = await readSetFile(flags.set)
  const targetModule = await readTargetFile(flags.target)
  const modules = flags.scorers ? [targetModule, await readScorersFile(flags.scorers)] : [targetModule]
  if (modules.every(({ scorers }) => scorers.length === 0)) {
    throw createUsageError(`There are no scorers. Give --scorers, or export { target, scorers } from ${flags.target}.`)
  }
  const selection = { repeats: flags.repeats, filterTags: flags.tags }
  const { target } = targetModule
  if (target)
    return runEvaluation(flags, modules, {}, (options) => runEvalSet(set, target, { ...options, ...selection }))

  const { targetFromTeam } = await import('../../evaluation/targets.ts')
  const { withConnectedTeams } = await import('../files/connect-teams.ts')
  const { readTeamFile } = await import('../files/team-file.ts')
  const file = await readTeamFile(flags.target)
  return withConnectedTeams([file], (team) =>
    runEvaluation(flags, modules, file.orchestrator, (options, fermata) =>
      runEvalSet(set, targetFromTeam(fermata, fermata.createTeam(team.name, team)), { ...options, ...selection }),
    ),
  )
}

async function scoreRecordedRuns(
  runsOrFiles: string[],
  flags: ScoringFlags & { scorers: string; set?: string },
): Promise<Report> {
  const { scoreRuns } = await import('../../evaluation/score-runs.ts')
  const { readScorersFile, readSetFile } = await import('../files/eval-files.ts')
  const { runEvaluation } = await import('../run-evaluation.ts')
  const set = flags.set ? await readSetFile(flags.set) : undefined
  const scorersModule = await readScorersFile(flags.scorers)
  if (!scorersModule.fermata && !runsOrFiles.every(isFilePath)) await assertHasRuns(applyFlags(flags))
  const runs: RecordedRun[] = []
  for (const runOrFile of runsOrFiles) {
    const source = isFilePath(runOrFile) && (await readExportSource(runOrFile))
    runs.push(source ? { source: async () => source } : runOrFile)
  }
  return runEvaluation(flags, [scorersModule], {}, (options) => scoreRuns(runs, { ...options, set }))
}

async function checkGate(flags: { report: string; gate: string; baseline?: string }): Promise<Report> {
  const { evaluateGate } = await import('../../evaluation/gate.ts')
  const { readGate, readReportFile } = await import('../files/eval-files.ts')
  const { formatVerdict } = await import('../views/evaluation.ts')
  const { policy, baseline } = await readGate(flags.gate, flags.baseline)
  const verdict = evaluateGate(await readReportFile(flags.report), policy, baseline)
  return { json: verdict, lines: formatVerdict(verdict), exitCode: verdict.pass ? EXIT.ok : EXIT.failed }
}
