import { randomUUID } from 'node:crypto'
import { RETENTION_DAYS } from '../../dist/worker/embedded-server/server-flags'

const { address, uiUrl, httpUrl } = JSON.parse(process.env.SHARED_TEMPORAL_SERVER!)

/** Jest loads this module again for each test file, so each file has its own namespace. */
export const NAMESPACE = `test-${randomUUID()}`
export const SHARED_TEMPORAL = { address, uiUrl, namespace: NAMESPACE, tls: false }
/** Points a child process at this file's namespace. */
export const TEMPORAL_VARIABLES = { TEMPORAL_ADDRESS: address, TEMPORAL_NAMESPACE: NAMESPACE }
/** The same for the `temporal` and `fermata` commands. */
export const TEMPORAL_FLAGS = ['--address', address, '--namespace', NAMESPACE]

/** Registers `NAMESPACE` on the shared server before the file's first test. */
export function useNamespace(): void {
  beforeAll(async () => {
    const body = JSON.stringify({
      namespace: NAMESPACE,
      workflowExecutionRetentionPeriod: `${RETENTION_DAYS * 86_400}s`,
    })
    const response = await fetch(`${httpUrl}/api/v1/namespaces`, { method: 'POST', body })
    if (!response.ok) throw new Error(`Cannot register the namespace ${NAMESPACE}: ${await response.text()}`)
  })
}
