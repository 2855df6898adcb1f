import { type Command, InvalidArgumentError, Option } from 'commander'
import type { RunPriority } from '../client/index.ts'
import type { BudgetLimits } from '../common/policy/budget.ts'
import type { RequireApproval } from '../common/protocol/approvals.ts'

export const TEAM_FILE_HELP = 'a team, in JSON, YAML, TOML, JavaScript or TypeScript'

/** The global flags, which select the Temporal server or the data directory. */
export interface ServerFlags {
  address?: string
  namespace?: string
  taskQueue?: string
  dataDir?: string
  /** Path of a fully trusted dotenv file, or `false` to load none. */
  dotenv?: string | false
}

/** Paths of files that override parts of the team file for one command. */
export interface OverrideFlags {
  orchestrator?: string
  coordinator?: string
  settings?: string
}

export function addOverrideFlags(command: Command): Command {
  return command
    .option('--orchestrator <file>', "options that override the team file's orchestrator", parseNonBlank)
    .option('--coordinator <file>', "planner settings that replace the team's", parseNonBlank)
    .option('--settings <path>', 'a settings.json, a config.toml, or a directory that contains them', parseNonBlank)
}

export interface ResultFlags extends ServerFlags {
  includeMessages?: boolean
}

export function addResultFlags(command: Command): Command {
  return command.option('--include-messages', "include each agent's conversation in the JSON")
}

/** Flags of the commands that execute a run on an in-process worker. */
export interface ExecutionFlags extends ResultFlags, OverrideFlags {
  /** Output path of the HTML dashboard, or `true` to derive it from the run id. */
  dashboard?: string | true
  includeContent?: boolean
  /** Output path of the plan, for a `planOnly` run. */
  output?: string
}

export function addExecutionFlags(command: Command): Command {
  return addResultFlags(addOverrideFlags(command))
    .option('--dashboard [file]', 'write the run as an offline page (default: named after the run)', parseNonBlank)
    .option('--include-content', 'include prompts, answers and tool data in that page')
}

export interface GoalFlags {
  goal?: string
  goalFile?: string
}

export function addGoalFlags(command: Command): Command {
  return command
    .option('--goal <text>', 'what the team should achieve; - reads standard input', parseNonBlank)
    .option(
      '--goal-file <file>',
      'read the goal from this file, appended to --goal; - is standard input',
      parseNonBlank,
    )
}

export interface StartFlags extends ExecutionFlags {
  runId?: string
  requireApproval?: RequireApproval
}

export function addStartFlags(command: Command): Command {
  return addExecutionFlags(command)
    .option('--run-id <id>', 'name the run; the same id and input joins it', parseNonBlank)
    .addOption(createRequireApprovalOption())
}

export function createRequireApprovalOption(): Option {
  return new Option('--require-approval [gates]', 'wait for approval of: plan, tasks, consequential or tool names')
    .preset('consequential')
    .argParser(collectGates)
}

export interface LimitFlags extends BudgetLimits, Omit<RunPriority, 'priorityKey'> {
  priority?: number
}

export function addLimitFlags(command: Command): Command {
  return command
    .option('--max-token-budget <tokens>', 'the maximum number of tokens for a run', parsePositiveInteger)
    .option('--max-cost-budget <dollars>', 'the maximum cost of a run', parseDecimal)
    .option('--priority <key>', 'from 1, the highest, to 5 (default: 3)', parsePositiveInteger)
    .option('--fairness-key <key>', 'the key by which workers are shared, such as a tenant', parseNonBlank)
    .option('--fairness-weight <weight>', "that key's relative share (default: 1)", parseDecimal)
}

export function getPriority({ priority, fairnessKey, fairnessWeight }: LimitFlags): RunPriority | undefined {
  return pickDefined({ priorityKey: priority, fairnessKey, fairnessWeight })
}

/** Returns `fields` without its `undefined` values, or `undefined` if no field remains. */
export function pickDefined<Value extends object>(fields: Value): Value | undefined {
  const entries = Object.entries(fields).filter(([, value]) => value !== undefined)
  return entries.length > 0 ? (Object.fromEntries(entries) as Value) : undefined
}

/** Rejects a blank `value`, so that an unset shell variable does not silently select a default. */
export function parseNonBlank(value: string): string {
  if (/\S/.test(value)) return value
  throw new InvalidArgumentError('It must not be blank.')
}

/** Rejects a repeated flag. By default, Commander keeps the last value and silently discards the others. */
export function parseOnce(value: string, previous: string | undefined): string {
  if (previous === undefined) return parseNonBlank(value)
  throw new InvalidArgumentError('It can be given only once.')
}

/** Requires a `.json` or `.jsonc` extension, because the extension selects the parser when the plan is read. */
export function parseJsonPath(value: string): string {
  if (/\.jsonc?$/i.test(value)) return value
  throw new InvalidArgumentError('Its name must end in .json.')
}

export function parsePositiveInteger(value: string): number {
  if (/^[1-9]\d{0,8}$/.test(value)) return Number(value)
  throw new InvalidArgumentError('It must be a positive integer.')
}

function parseDecimal(value: string): number {
  if (/^(\d+|\d*\.\d+)$/.test(value)) return Number(value)
  throw new InvalidArgumentError('It must be a number, such as 2.50.')
}

export function parsePort(value: string): number {
  if (/^\d{1,5}$/.test(value) && Number(value) < 65_536) return Number(value)
  throw new InvalidArgumentError('It must be a port number, or 0 for any free one.')
}

/** Appends the comma-separated items of `list` to `previous`, so that repeated flags accumulate. */
export function collectList(list: string, previous: string[] = []): string[] {
  return [...previous, ...list.split(',').map((item) => parseNonBlank(item).trim())]
}

function collectGates(list: string, previous: RequireApproval = {}): RequireApproval {
  const gates = { ...previous }
  for (const name of collectList(list)) {
    if (name === 'plan' || name === 'tasks') gates[name] = true
    else if (name === 'consequential' && !Array.isArray(gates.tools)) gates.tools = name
    else if (name !== 'consequential' && gates.tools !== 'consequential') gates.tools = [...(gates.tools ?? []), name]
    else throw new InvalidArgumentError('Give either "consequential" or tool names, not both.')
  }
  return gates
}
