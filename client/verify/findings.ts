import { isGrpcServiceError } from '@temporalio/client'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'

/** A verification failure and its location. `frame` is a conversation id. `step` and `execution` are 1-based. */
export interface Finding {
  message: string
  frame?: string
  step?: number
  execution?: number
  event?: number
}

export interface RecordLocation extends Omit<Finding, 'message'> {
  /** Capitalized, because it is the subject of the finding's message. */
  name: string
}

export function locateStep(conversationId: string, position: number, type: string): RecordLocation {
  return { name: `Step ${position + 1} (${type}) of ${conversationId}`, frame: conversationId, step: position + 1 }
}

export function locateEvent(index: number, event: number): RecordLocation {
  return { name: `Event ${event} of execution ${index + 1}`, execution: index + 1, event }
}

export function createFinding({ name, ...location }: RecordLocation, violation: string): Finding {
  return { message: `${name} ${violation}.`, ...location }
}

/** Throws `RECORD_DAMAGED` at `location`. An outage or a missing key is not corruption, so it is rethrown. */
export function throwDamagedRecord(location: RecordLocation, cause: unknown): never {
  if (isGrpcServiceError(cause) || (cause instanceof FermataError && cause.code !== 'RECORD_DAMAGED')) throw cause
  const finding = createFinding(location, `cannot be read: ${getErrorMessage(cause).replace(/\.$/, '')}`)
  throw Object.assign(new FermataError('RECORD_DAMAGED', finding.message, { kind: 'store' }), { finding })
}

export function toFinding(error: unknown): Finding {
  return (error as { finding?: Finding }).finding ?? { message: `The record cannot be read: ${getErrorMessage(error)}` }
}
