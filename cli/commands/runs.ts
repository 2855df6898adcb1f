import { type Command, InvalidArgumentError } from 'commander'
import type { ListedRun } from '../../client/index.ts'
import type { RunPage } from '../../client/listing/query-runs.ts'
import type { RunQuery } from '../../client/option-schemas.ts'
import { toSingleLine } from '../../common/util/text.ts'
import { createAction } from '../action.ts'
import { ignoreMissingDataDirectory, withClient } from '../connection.ts'
import { collectList, parseNonBlank, parsePositiveInteger, type ServerFlags } from '../flags.ts'
import type { Report } from '../terminal/output.ts'
import { color, formatMarked, formatTable } from '../terminal/text.ts'

const UNIT_MS: Record<string, number> = { m: 60_000, h: 3_600_000, d: 86_400_000 }

export function addRunsCommand(program: Command): void {
  program
    .command('runs')
    .description('list runs: open ones first, or with a filter, newest first')
    .option('--status <states>', 'comma-separated, such as running, suspended, ok or error', collectList)
    .option('--team <name>', 'of this team', parseNonBlank)
    .option('--agent <name>', 'in which this agent ran', parseNonBlank)
    .option('--since <time>', 'started at or after an ISO 8601 time, or an age such as 30m, 12h or 7d', parseTimestamp)
    .option('--until <time>', 'started before this time or age', parseTimestamp)
    .option('--metadata <key=value>', 'with this metadata (repeatable)', collectMetadata)
    .option('--limit <count>', 'the maximum number of runs to list', parsePositiveInteger, 50)
    .option('--cursor <cursor>', 'continue from an earlier page', parseNonBlank)
    .action(createAction(listRuns))
}

function parseTimestamp(value: string): Date {
  const [, count, unit = ''] = /^(\d{1,5})([mhd])$/.exec(value) ?? []
  if (count) return new Date(Date.now() - Number(count) * (UNIT_MS[unit] ?? 0))
  if (/^\d{4}-\d\d-\d\d/.test(value) && !Number.isNaN(Date.parse(value))) return new Date(value)
  throw new InvalidArgumentError('It must be a time such as 2030-01-31T09:00, or an age such as 30m, 12h or 7d.')
}

function collectMetadata(pair: string, previous: Record<string, string> = {}): Record<string, string> {
  const [, key, value = ''] = /^([^=]+)=(.*)$/s.exec(pair) ?? []
  if (!key) throw new InvalidArgumentError('It must be a key, "=" and a value.')
  if (Object.hasOwn(previous, key)) throw new InvalidArgumentError('Give each key once.')
  return { ...previous, [key]: value }
}

async function listRuns(flags: ServerFlags & RunQuery & { limit: number }): Promise<Report> {
  const { status, team, agent, since, until, metadata, cursor, limit } = flags
  const query = { status, team, agent, since, until, metadata, cursor }
  if (Object.values(query).some(Boolean)) {
    const page = await withClient(flags, (client) => client.queryRuns({ ...query, limit })).catch(
      (error): RunPage => ({ runs: ignoreMissingDataDirectory(error) }),
    )
    return buildPageReport(
      page,
      page.nextCursor && `There are more. For the next page, add --cursor ${page.nextCursor}`,
    )
  }
  const runs = await withClient(flags, (client) => client.listRuns({ limit: limit + 1 })).catch(
    ignoreMissingDataDirectory,
  )
  const advice = runs.length > limit ? `There are more than these ${limit}. Raise --limit to see them.` : undefined
  return buildPageReport({ runs: runs.slice(0, limit) }, advice)
}

function buildPageReport(page: RunPage, advice: string | undefined): Report {
  return {
    json: page,
    lines: page.runs.length > 0 ? formatRuns(page.runs) : ['No runs.'],
    advice: advice ? [advice] : [],
  }
}

/** Two lines per run, because a run id takes half a line. */
function formatRuns(runs: ListedRun[]): string[] {
  const [heading = '', ...rows] = formatTable([['RUN', 'STATE', 'STARTED'], ...runs.map(buildRow)])
  const summaries = runs.map(({ team = '', about = '' }) =>
    color.dim(formatMarked(' ', toSingleLine(`${team}: ${about}`, 78))),
  )
  return [heading, ...rows.map((row, index) => `${row}\n${summaries[index]}`)]
}

function buildRow({ runId, state, pendingCount, startedAt }: ListedRun): string[] {
  // The `sv-SE` locale formats dates as ISO 8601. The time zone is the local one.
  const startTime = startedAt.toLocaleString('sv-SE', { dateStyle: 'short', timeStyle: 'short' })
  return [runId, pendingCount > 0 ? `${state} (${pendingCount} pending)` : state, startTime]
}
