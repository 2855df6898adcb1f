import type { RunEnd } from '../../common/protocol/workflow-events.ts'
import { createErrorInfo } from '../../common/util/errors.ts'
import type { CloseEvent } from './journal.ts'

/** Builds the `RunEnd` of a workflow that closed without an `end` event: it succeeded or was ended externally. */
export function toRunEnd(closeEvent: CloseEvent): RunEnd {
  switch (closeEvent.type) {
    case 'failed':
      return { code: 'error', error: createErrorInfo('WORKFLOW_FAILED', closeEvent.message, { kind: 'framework' }) }
    case 'timed out':
      return {
        code: 'timeout',
        error: createErrorInfo('WORKFLOW_TIMED_OUT', 'The workflow passed its execution timeout.', { kind: 'timeout' }),
      }
    case 'terminated':
      return {
        code: 'cancelled',
        error: createErrorInfo('RUN_TERMINATED', `The workflow was terminated. ${closeEvent.message}`.trim(), {
          kind: 'cancellation',
        }),
      }
    default:
      return { code: closeEvent.type === 'completed' ? 'ok' : 'cancelled' }
  }
}
