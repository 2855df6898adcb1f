import type { Command } from 'commander'
import type { ForkEdits, ForkOptions, ForkPreview } from '../../client/index.ts'
import type { TaskEdit } from '../../client/runs/fork-run.ts'
import type { RunSpec } from '../../client/runs/start-run.ts'
import { formatNames, normalizeName, toSingleLine } from '../../common/util/text.ts'
import type { RunSource } from '../../history/views/run-source.ts'
import { createAction } from '../action.ts'
import { applyFlags, assertHasRuns, withClientFor } from '../connection.ts'
import { createUsageError, EXIT } from '../errors.ts'
import type { TeamFile } from '../files/team-file.ts'
import {
  addExecutionFlags,
  addLimitFlags,
  type ExecutionFlags,
  getPriority,
  type LimitFlags,
  parseNonBlank,
  parseOnce,
  pickDefined,
} from '../flags.ts'
import { formatResumeAdvice } from '../next-commands.ts'
import { canPrompt, printLine, printNotice, type Report } from '../terminal/output.ts'
import { discardTypeAhead, promptForLine } from '../terminal/prompt.ts'
import { color, formatMarked, formatPlain, formatTable } from '../terminal/text.ts'
import { formatHeading } from '../views/run.ts'

interface ForkFlags
  extends ExecutionFlags,
    LimitFlags,
    Pick<TaskEdit, 'description' | 'prompt' | 'assignee' | 'model'> {
  from?: string[]
  task?: string
  taskOutput?: string
  edits?: string
  preview?: boolean
  redoEffects?: boolean
  runId?: string
  team?: string
}

const EXECUTION_FLAGS = [
  'orchestrator',
  'coordinator',
  'settings',
  'dashboard',
  'includeContent',
  'includeMessages',
] as const
const MAX_INPUT_CHARS = 200

export function addForkCommand(program: Command): void {
  const command = program
    .command('fork <run>')
    .description('start a new run from an ended one, reusing its results')
    .option('--from <task>', 'run this task again, by id or title (repeatable)', collectTask)
    .option('--task <task>', 'the task that the next five flags change', parseOnce)
    .option('--description <text>', 'its new description', parseOnce)
    .option('--prompt <text>', 'its full prompt', parseOnce)
    .option('--assignee <agent>', 'its agent', parseOnce)
    .option('--task-output <text>', 'its result, so that it does not run', parseOnce)
    .option('--model <model>', 'its model; without --task, that of every task that runs', parseOnce)
    .option('--edits <file>', 'a file of { tasks, maxTokenBudget, maxCostBudget }; flags override it', parseOnce)
    .option('--preview', 'list what would run again, and start nothing')
    .option('--redo-effects', 'confirm that side effects may happen again')
    .option('--run-id <id>', 'name the new run', parseNonBlank)
    .option('--team <file>', "execute it in this process (default: on the task queue's workers)", parseNonBlank)
  addExecutionFlags(addLimitFlags(command)).action(createAction(forkRun))
}

function collectTask(task: string, previous: string[] = []): string[] {
  return [...previous, parseNonBlank(task)]
}

async function forkRun(runId: string, flags: ForkFlags): Promise<Report> {
  const { planFork } = await import('../../client/runs/fork-run.ts')
  const { DEFAULT_TASK_QUEUE } = await import('../../common/protocol/run-input.ts')
  const file = await readOptionalTeamFile(flags)
  const fileEdits = await readEdits(flags.edits)
  const connection = applyFlags(flags, file?.orchestrator)
  await assertHasRuns(connection)
  return withClientFor(connection, async (client) => {
    const source = await client.getRun(runId).source()
    const team = source.projection.input?.team
    const options = await buildForkOptions(source, fileEdits, flags)
    const { preview, work: spec } = await planFork(source, options)
    if (file && file.team.name !== team)
      throw createUsageError(`The run "${runId}" belongs to "${team}", and ${file.path} defines "${file.team.name}".`)

    const lines = formatPreview(source, preview)
    if (flags.preview) return { json: { forkedFrom: runId, ...preview }, lines }
    printLine(...lines, '')
    if (!(await confirmRedoEffects(preview, flags))) return { lines: ['Nothing was started.'], exitCode: EXIT.failed }
    const confirmed = { ...options, redoEffects: true }
    if (file) {
      const { executeRun } = await import('../execute-run.ts')
      return executeRun(addAlternateModels(file, spec), flags, {
        getHandle: (fermata) => fermata.getRun(runId).fork(confirmed),
      })
    }

    const handle = await client.getRun(runId).fork(confirmed)
    const taskQueue = flags.taskQueue ?? DEFAULT_TASK_QUEUE
    return {
      json: { runId: handle.id, forkedFrom: runId, taskQueue, ...preview },
      lines: [...(await formatHeading(handle, team)), formatPlain(`Started on task queue ${taskQueue}.`)],
      advice: formatResumeAdvice(handle.id, flags),
    }
  })
}

async function readOptionalTeamFile(flags: ForkFlags): Promise<TeamFile | undefined> {
  if (flags.team) return (await import('../files/team-file.ts')).readTeamFile(flags.team, flags)
  const unusedFlag = EXECUTION_FLAGS.find((name) => flags[name])
  if (unusedFlag) throw createUsageError(`--${unusedFlag.replace(/[A-Z]/g, '-$&').toLowerCase()} needs --team.`)
  return undefined
}

/** `planFork` validates the remaining fields. */
async function readEdits(path: string | undefined): Promise<ForkEdits> {
  if (path === undefined) return {}
  const { isRecord } = await import('../../common/util/fields.ts')
  const { createInvalidFileError } = await import('../../worker/config/read-file.ts')
  const { readValue } = await import('../files/formats.ts')
  const edits = await readValue(path)
  if (isRecord(edits) && isRecord(edits.tasks ?? {})) return edits
  throw createInvalidFileError(`${path} must contain { tasks: { TASK: { … } }, maxTokenBudget, maxCostBudget }.`)
}

async function buildForkOptions(source: RunSource, fileEdits: ForkEdits, flags: ForkFlags): Promise<ForkOptions> {
  const { from, runId, task, description, prompt, assignee, taskOutput, model, maxTokenBudget, maxCostBudget } = flags
  const edits = { ...fileEdits, ...pickDefined({ maxTokenBudget, maxCostBudget }) }
  const options = { from, runId, priority: getPriority(flags), edits }
  const edit = pickDefined({ description, prompt, assignee, output: taskOutput, model })
  if (task && !edit)
    throw createUsageError('--task needs a flag that changes it. To run it again unchanged, give --from.')
  if (!edit) return options

  const { planFork } = await import('../../client/runs/fork-run.ts')
  const { rerun, reused } = (await planFork(source, options)).preview
  const allIds = [...rerun, ...reused]
  const editsOnlyModel = Object.keys(edit).length === 1 && model
  const names = task ? [task] : allIds.length === 1 ? allIds : editsOnlyModel ? rerun : []
  if (names.length === 0) throw createUsageError(`Name the task to change with --task: one of ${formatNames(allIds)}.`)

  // `--edits` may use a task's title and `--task` its id. Under two keys, the fork would keep only one edit.
  const idsByTitle = new Map(
    [...source.projection.tasks].map(([id, record]) => [normalizeName(record.node.spec.title), id]),
  )
  const getTaskId = (name: string): string =>
    source.projection.tasks.has(name) ? name : (idsByTitle.get(normalizeName(name)) ?? name)
  const tasks = new Map(Object.entries(edits.tasks ?? {}))
  const keysById = new Map([...tasks.keys()].map((key) => [getTaskId(key), key]))
  for (const name of names) {
    const key = keysById.get(getTaskId(name)) ?? name
    tasks.set(key, { ...tasks.get(key), ...edit })
  }
  return { ...options, edits: { ...edits, tasks: Object.fromEntries(tasks) } }
}

/** Extending `alternateModels` preserves the team's name, so the same `file` can resume and fork the fork. */
function addAlternateModels(file: TeamFile, spec: RunSpec): TeamFile {
  const listed = file.team.alternateModels ?? file.orchestrator.alternateModels ?? []
  const requested = new Set([spec, ...(spec.tasks ?? [])].flatMap(({ model }) => model ?? []))
  const added = [...requested.difference(new Set(listed))]
  if (added.length === 0) return file
  printNotice(
    formatPlain(`To resume this fork later, add ${formatNames(added)} to the team's alternateModels in ${file.path}.`),
  )
  return { ...file, team: { ...file.team, alternateModels: [...listed, ...added] } }
}

async function confirmRedoEffects({ effects }: ForkPreview, { redoEffects }: ForkFlags): Promise<boolean> {
  if (effects.length === 0 || redoEffects) return true
  if (!canPrompt()) {
    const calls = [...new Set(effects.map(({ task, toolName }) => `${toolName} in ${task}`))]
    throw createUsageError(
      `This fork would run tasks again that have had side effects: ${formatNames(calls)}. List them with --preview, and confirm with --redo-effects.`,
    )
  }
  await discardTypeAhead()
  return /^y(es)?$/i.test((await promptForLine(`${color.bold('Fork anyway?')} [y]es, [n]o: `)) ?? '')
}

function formatPreview({ projection }: RunSource, { rerun, reused, effects }: ForkPreview): string[] {
  const buildRows = (ids: string[], label: string): string[][] =>
    ids.map((id) => [id, label, projection.tasks.get(id)?.node.spec.title ?? ''])
  const rows = [...buildRows(reused, 'does not run'), ...buildRows(rerun, 'runs')]
  const calls = effects.map(({ task, toolName, input }) => {
    const detail = input ? toSingleLine(JSON.stringify(input), MAX_INPUT_CHARS) : 'in an earlier run'
    return formatMarked('!', `${task}: ${toolName} ${detail}`)
  })
  return [
    ...(rows.length > 0
      ? formatTable([['TASK', 'IN THE FORK', 'TITLE'], ...rows])
      : ['The run has no tasks, so it restarts.']),
    ...(calls.length > 0 ? ['', color.yellow('These side effects may happen again:'), ...calls] : []),
  ]
}
