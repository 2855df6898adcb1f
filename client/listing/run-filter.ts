import type { Metadata } from '../../common/tasks/metadata.ts'
import { normalizeName } from '../../common/util/text.ts'
import type { TemporalConnection } from '../../history/connection/temporal-connection.ts'
import { RunReader } from '../../history/reader/run-reader.ts'
import type { RunFilter } from '../option-schemas.ts'
import { addLabels, ignoreUnreadable, type ListedRun } from './listed-run.ts'

/** Filters on the client, because a default server indexes none of these fields. No user input reaches a query. */
export async function matchesFilter(
  connection: TemporalConnection,
  run: ListedRun,
  filter: RunFilter,
): Promise<boolean> {
  const { status, team, agent, since, until, metadata } = filter
  if (status && ![status].flat().includes(run.state)) return false
  if ((since && run.startedAt < since) || (until && run.startedAt >= until)) return false

  const labels = team || metadata ? await addLabels(connection, run) : run
  if ((team && labels.team !== team) || !matchesMetadata(labels.metadata ?? {}, metadata ?? {})) return false
  if (!agent) return true
  const projection = await new RunReader(connection, run.runId).sync().catch(ignoreUnreadable)
  return [...(projection?.conversations.values() ?? [])].some(
    (conversation) => normalizeName(conversation.agent) === normalizeName(agent),
  )
}

function matchesMetadata(metadata: Metadata, expected: NonNullable<RunFilter['metadata']>): boolean {
  return Object.entries(expected).every(
    ([key, value]) => Object.hasOwn(metadata, key) && [metadata[key]].flat().map(String).includes(String(value)),
  )
}
