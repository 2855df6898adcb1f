import { temporal } from '@temporalio/proto'
import { type GrpcAction, type GrpcRequest, startGrpcProxy } from '../../support/grpc-proxy'
import { createRandom } from '../../support/random'
import type { Random } from './scenario'

const { RecordActivityTaskHeartbeatRequest, RespondActivityTaskCompletedRequest } = temporal.api.workflowservice.v1
const HEARTBEAT = 'RecordActivityTaskHeartbeat'
const COMPLETION = 'RespondActivityTaskCompleted'
/** The probability of a fault for each request. Heartbeats and completions carry the checkpoints, so they get most. */
const FAULT_RATES = {
  [HEARTBEAT]: 0.08,
  [COMPLETION]: 0.05,
  RespondWorkflowTaskCompleted: 0.01,
}
const DEFAULT_FAULT_RATE = 0.005

const NETWORK_FAULTS: Record<string, (random: Random) => GrpcAction> = {
  'request delayed': (random) => ({ delayMs: random.between(20, 600) }),
  'request duplicated': (random) => ({ duplicateAfterMs: random.between(0, 800) }),
  // The client's retry, and usually some later requests, arrive before the first copy.
  'request reordered': (random) => ({ failWith: 'UNAVAILABLE', deliver: true, delayMs: random.between(200, 1200) }),
  'request throttled': () => ({ failWith: 'RESOURCE_EXHAUSTED' }),
  'request dropped': () => ({ failWith: 'UNAVAILABLE' }),
  'response dropped': () => ({ dropResponse: true }),
}
export const NETWORK_FAULT_KINDS = Object.keys(NETWORK_FAULTS)

export interface NetworkOptions {
  seed: string
  /** Whether to inject random faults now. */
  isFaulty(): boolean
  onFault(kind: string): void
  /** A copy of a heartbeat reaches the server out of order at about `at`. `taskToken` contains the run's id. */
  onStaleHeartbeat(taskToken: Buffer, at: number): void
}

const getTaskToken = (body: Buffer) => Buffer.from(RecordActivityTaskHeartbeatRequest.decode(body).taskToken)
const countIntents = (body: Buffer) => body.toString('latin1').split('"intent"').length - 1

/** Starts the proxy of one worker. */
export async function startFaultyNetwork(serverAddress: string, options: NetworkOptions) {
  const random = createRandom(options.seed)
  let interceptCheckpoint: ((request: GrpcRequest) => GrpcAction | undefined) | undefined

  const proxy = await startGrpcProxy(serverAddress, (request) => {
    const { method, body } = request
    if ([HEARTBEAT, COMPLETION].includes(method) && interceptCheckpoint) return interceptCheckpoint(request)
    if (!options.isFaulty() || !random.chance(FAULT_RATES[method] ?? DEFAULT_FAULT_RATE)) return undefined
    const kind = random.pick(NETWORK_FAULT_KINDS)
    const action = NETWORK_FAULTS[kind](random)
    options.onFault(kind)
    const lagMs = action.delayMs ?? action.duplicateAfterMs
    if (method === HEARTBEAT && lagMs !== undefined) options.onStaleHeartbeat(getTaskToken(body), Date.now() + lagMs)
    return action
  })

  /**
   * Answers the next heartbeat of each activity with UNAVAILABLE and holds it, while its retry and later heartbeats
   * pass. An activity that has saved a newer intent cannot complete. `release` delivers the held copies, which then
   * replace newer checkpoints.
   */
  function holdHeartbeats() {
    const held = new Map<string, { taskToken: Buffer; intentCount: number; hasNewerIntent?: boolean }>()
    const { promise: released, resolve } = Promise.withResolvers<void>()
    interceptCheckpoint = ({ method, body }) => {
      const { taskToken: bytes } = (
        method === HEARTBEAT ? RecordActivityTaskHeartbeatRequest : RespondActivityTaskCompletedRequest
      ).decode(body)
      const taskToken = Buffer.from(bytes)
      const key = taskToken.toString('base64')
      const first = held.get(key)
      if (method === COMPLETION) return first?.hasNewerIntent ? { failWith: 'UNAVAILABLE' } : undefined
      if (first) {
        first.hasNewerIntent ||= countIntents(body) > first.intentCount
        return undefined
      }
      held.set(key, { taskToken, intentCount: countIntents(body) })
      return { failWith: 'UNAVAILABLE', deliver: true, holdUntil: released }
    }
    return {
      /** Whether `release` would erase an intent in the run `runId`. */
      wouldEraseIntent: (runId: string) =>
        held.values().some(({ taskToken, hasNewerIntent }) => hasNewerIntent && taskToken.includes(runId)),
      release() {
        interceptCheckpoint = undefined
        for (const { taskToken } of held.values()) options.onStaleHeartbeat(taskToken, Date.now())
        resolve()
      },
    }
  }

  return { ...proxy, holdHeartbeats }
}
