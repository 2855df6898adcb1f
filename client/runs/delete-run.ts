import type { Execution } from '../../common/protocol/history-reader.ts'
import { OBSERVER_ID_PREFIX, OBSERVER_WORKFLOW_TYPE } from '../../common/protocol/observer.ts'
import { WORKFLOW_TYPE } from '../../common/protocol/run-input.ts'
import { FermataError } from '../../common/util/errors.ts'
import { ignoreNotFound, type TemporalConnection } from '../../history/connection/temporal-connection.ts'
import { getExecutionId, RunReader } from '../../history/reader/run-reader.ts'
import { CHUNK_WORKFLOW_TYPE, getChunkOwner } from '../../history/storage/chunk-driver.ts'
import { listExecutionPages } from '../listing/listed-run.ts'

/** Deletes a run's executions, observers and large payloads. The server completes the deletion asynchronously. */
export async function deleteRun(connection: TemporalConnection, runId: string): Promise<void> {
  const description = await new RunReader(connection, runId).describe()
  if (!description.workflowExecutionInfo?.closeTime)
    throw new FermataError('RUN_NOT_ENDED', `The run "${runId}" has not ended. Cancel it, and then delete it.`)

  const latest = { workflowId: runId, runId: getExecutionId(description) }
  const isObserver = (id: string): boolean => id.slice(0, id.lastIndexOf('/')) === OBSERVER_ID_PREFIX + runId
  const parts = await Promise.all([
    findExecutions(connection, OBSERVER_WORKFLOW_TYPE, OBSERVER_ID_PREFIX + runId, isObserver),
    findExecutions(connection, CHUNK_WORKFLOW_TYPE, `fermata-chunk/${runId}`, (id) => getChunkOwner(id) === runId),
    findExecutions(connection, WORKFLOW_TYPE, runId, (id) => id === runId),
  ])
  // Delete the latest execution last, so that a partially failed deletion can be retried.
  for (const workflowExecution of [...parts.flat().filter((each) => each.runId !== latest.runId), latest]) {
    const request = { namespace: connection.namespace, workflowExecution }
    await connection.call(runId, () => connection.service.deleteWorkflowExecution(request)).catch(ignoreNotFound)
  }
}

/** Returns the executions whose workflow id satisfies `isMatch`. `prefix` only narrows the visibility query. */
async function findExecutions(
  connection: TemporalConnection,
  type: string,
  prefix: string,
  isMatch: (workflowId: string) => boolean,
): Promise<Execution[]> {
  // Truncate `prefix` at the first special character: a quote or backslash matches nothing, even if escaped.
  const [safePrefix] = /^[\w/-]+/.exec(prefix) ?? []
  const query = `WorkflowType = '${type}'${safePrefix ? ` AND WorkflowId STARTS_WITH '${safePrefix}'` : ''}`
  const found: Execution[] = []
  for await (const page of listExecutionPages(connection, query)) {
    for (const { execution } of page) {
      if (execution?.workflowId && execution.runId && isMatch(execution.workflowId))
        found.push({ workflowId: execution.workflowId, runId: execution.runId })
    }
  }
  return found
}
