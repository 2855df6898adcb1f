import { extname } from 'node:path'
import { isRecord } from '../../common/util/fields.ts'
import { defineEvalSet, type EvalSet } from '../../evaluation/eval-set.ts'
import { checkGatePolicy, checkReport, type GatePolicy, type ReportSummary } from '../../evaluation/gate.ts'
import type { AgentRunner } from '../../evaluation/runner.ts'
import { checkInput } from '../../evaluation/schemas.ts'
import { type Scorer, scorersSchema } from '../../evaluation/scorer.ts'
import type { EvalTarget } from '../../evaluation/targets.ts'
import { createInvalidFileError, withFileContext } from '../../worker/config/read-file.ts'
import { createUsageError } from '../errors.ts'
import { readValue } from './formats.ts'

export interface Gate {
  policy: GatePolicy
  baseline?: ReportSummary
}

export function readSetFile(path: string): Promise<EvalSet> {
  return readAndValidate(path, (value) => defineEvalSet(value as EvalSet))
}

export async function readReportFile(path: string): Promise<ReportSummary> {
  if (['.md', '.xml'].includes(extname(path)))
    throw createInvalidFileError(`${path}: a gate reads report.json. Give that file.`)
  return readAndValidate(path, checkReport)
}

export async function readGate(path: string, baselinePath: string | undefined): Promise<Gate> {
  const policy = await readAndValidate(path, checkGatePolicy)
  return { policy, baseline: baselinePath ? await readReportFile(baselinePath) : undefined }
}

export async function readOptionalGate(flags: { gate?: string; baseline?: string }): Promise<Gate | undefined> {
  if (flags.gate) return readGate(flags.gate, flags.baseline)
  if (flags.baseline) throw createUsageError('--baseline needs --gate, which says what to compare.')
  return undefined
}

async function readAndValidate<Result>(path: string, check: (value: unknown) => Result): Promise<Result> {
  const value = await readValue(path)
  return withFileContext(path, () => check(value))
}

/** The exports of a target or scorers module. `fermata` runs the judges, and is closed when the command exits. */
export interface EvalModule {
  path: string
  target?: EvalTarget
  scorers: Scorer[]
  fermata?: AgentRunner & { close?(): Promise<void> }
}

/** Reads the `--target` file at `path`. The result has no `target` if it is a team file. */
export function readTargetFile(path: string): Promise<EvalModule> {
  return readAndValidate(path, (value) => {
    if (isRecord(value) && ('team' in value || 'agents' in value)) return { path, scorers: [] }
    const { target, scorers, fermata } = (isRecord(value) ? value : { target: value }) as Partial<EvalModule>
    if (typeof target !== 'function') {
      throw createInvalidFileError(
        'it exports no target. Export a function or { target, scorers }, or give a team file.',
      )
    }
    return { path, target, scorers: scorers ? checkScorers(scorers) : [], fermata: fermata ?? target.fermata }
  })
}

export function readScorersFile(path: string): Promise<EvalModule> {
  return readAndValidate(path, (value) => {
    const { scorers, fermata } = (isRecord(value) ? value : { scorers: value }) as Partial<EvalModule>
    if (!scorers)
      throw createInvalidFileError('it exports no scorers. Export an array of them, as the default or as "scorers".')
    return { path, scorers: checkScorers(scorers), fermata }
  })
}

function checkScorers(scorers: Scorer[]): Scorer[] {
  checkInput(scorersSchema, scorers, 'The list of scorers')
  return scorers
}
