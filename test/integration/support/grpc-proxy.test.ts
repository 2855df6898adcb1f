import { randomUUID } from 'node:crypto'
import { Connection } from '@temporalio/client'
import { temporal } from '@temporalio/proto'
import { type GrpcInterceptor, startGrpcProxy } from '../../support/grpc-proxy'
import { buildCall, replyByTask, useEngine, waitUntil } from '../../support/harness'
import { NAMESPACE } from '../../support/shared-server'

const setUp = useEngine()
const { SignalWorkflowExecutionRequest, RecordActivityTaskHeartbeatRequest } = temporal.api.workflowservice.v1

/** Starts a workflow with no worker. Its history lists the signals that reached the server, in order. */
async function startSignalTarget(intercept: GrpcInterceptor) {
  const t = await setUp(replyByTask({}))
  const proxy = await startGrpcProxy(t.fleet.address, (request) =>
    request.method === 'SignalWorkflowExecution' ? intercept(request) : undefined,
  )
  // Without interceptors, the client does not retry.
  const connection = await Connection.connect({ address: proxy.address, interceptors: [] })
  const workflowId = randomUUID()
  const handle = await (await t.createRawClient()).workflow.start('idle', { workflowId, taskQueue: workflowId })
  return {
    sendSignal: (signalName) =>
      connection.workflowService.signalWorkflowExecution({
        namespace: NAMESPACE,
        workflowExecution: { workflowId },
        signalName,
      }),
    listSignals: async () =>
      (await handle.fetchHistory()).events!.flatMap(
        (event) => event.workflowExecutionSignaledEventAttributes?.signalName ?? [],
      ),
    close: () => connection.close().then(proxy.close),
  }
}

test('the proxy applies each kind of fault', async () => {
  const requests = new Map()
  let releaseLate
  const actions = {
    dropped: { failWith: 'UNAVAILABLE' },
    throttled: { failWith: 'RESOURCE_EXHAUSTED' },
    late: { failWith: 'UNAVAILABLE', deliver: true, holdUntil: new Promise((resolve) => (releaseLate = resolve)) },
    unacknowledged: { dropResponse: true },
    duplicated: { delayMs: 10, duplicateAfterMs: 10 },
  }
  const target = await startSignalTarget((request) => {
    const { signalName } = SignalWorkflowExecutionRequest.decode(request.body)
    requests.set(signalName, request)
    return actions[signalName]
  })
  try {
    await expect(target.sendSignal('dropped')).rejects.toMatchObject({ code: 14 })
    await expect(target.sendSignal('throttled')).rejects.toMatchObject({ code: 8 })
    await expect(target.sendSignal('late')).rejects.toMatchObject({ code: 14 })
    await expect(target.sendSignal('unacknowledged')).rejects.toMatchObject({ code: 14 })
    await target.sendSignal('forwarded')
    releaseLate()
    await requests.get('late').completed
    await target.sendSignal('duplicated')
    await waitUntil(async () => (await target.listSignals()).length === 5)
    expect(await target.listSignals()).toEqual(['unacknowledged', 'forwarded', 'late', 'duplicated', 'duplicated'])
  } finally {
    await target.close()
  }
})

test('a worker completes a run through the proxy, which decodes its heartbeats', async () => {
  const t = await setUp(replyByTask({ Job: [[buildCall('write', 'a')]] }))
  const identities: string[] = []
  const proxy = await startGrpcProxy(t.fleet.address, ({ method, body }) => {
    if (method === 'RecordActivityTaskHeartbeat')
      identities.push(RecordActivityTaskHeartbeatRequest.decode(body).identity)
    return undefined
  })
  try {
    const worker = await t.startWorker({ overrides: { temporal: { ...t.fleet, address: proxy.address } } })
    const handle = await t.createClient().startTasks('ops', [{ title: 'Job' }])
    expect((await handle.result()).success).toBe(true)
    expect(identities[0]).toContain(`${worker.child.pid}`)
  } finally {
    await proxy.close()
  }
})
