import type { AcpBackend, Backend, PermissionRequest } from '../../activities/agent/drivers/external/backend.ts'
import { createBackendAdapter } from '../../activities/agent/drivers/external/backend-adapter.ts'
import { createBackendTools } from '../../activities/agent/drivers/external/backend-tools.ts'
import { PERMISSION_TOOL, REJECT_TOOL } from '../../activities/agent/drivers/external/calls.ts'
import type { ToolCallGate } from '../../activities/callbacks/callback-types.ts'
import type { AgentConfig } from '../config/config.ts'

/** A permission request uses 1 turn, or 2 if it is denied. */
const DEFAULT_MAX_TURNS = 1000

/** Implements an outside agent with Fermata's adapter and tools, so that it has the standard gates and recovery. */
export function buildExternalAgentConfig(config: AgentConfig, backend: Backend): AgentConfig {
  const permission = backend.kind === 'acp' ? backend.permission : undefined
  return {
    ...config,
    adapter: createBackendAdapter(backend),
    tools: [],
    customTools: createBackendTools(backend, { asksPerson: !permission && !config.onToolCall }),
    onToolCall: createGate(permission, config.onToolCall),
    cwd: backend.cwd ?? config.cwd,
    maxTurns: config.maxTurns ?? DEFAULT_MAX_TURNS,
  }
}

/** A request must pass both `permission` and `gate`. `REJECT_TOOL` is always allowed. */
function createGate(permission: AcpBackend['permission'], gate: ToolCallGate | undefined): ToolCallGate | undefined {
  if (!permission && !gate) return undefined
  return async (call) => {
    if (call.toolName === REJECT_TOOL) return { action: 'allow' }
    if (call.toolName === PERMISSION_TOOL && !(await isPermitted(permission, call.input as PermissionRequest)))
      return { action: 'deny', reason: "The backend's permission setting refuses it." }
    return gate ? gate(call) : { action: 'allow' }
  }
}

async function isPermitted(permission: AcpBackend['permission'], request: PermissionRequest): Promise<boolean> {
  return typeof permission === 'function' ? (await permission(request)) === true : permission !== 'reject'
}
