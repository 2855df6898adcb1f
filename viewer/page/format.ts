import type { TokenUsage } from '../../common/conversation/messages.ts'
import type { ApprovalScope } from '../../common/protocol/approvals.ts'

const standardFormat = new Intl.NumberFormat('en-US')
const compactFormat = new Intl.NumberFormat('en-US', { notation: 'compact', maximumFractionDigits: 1 })
const dateFormat = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'short' })

export const formatNumber = (value: number): string => standardFormat.format(value)
export const formatCompactNumber = (value: number): string =>
  (value < 10_000 ? standardFormat : compactFormat).format(value)
export const formatCount = (value: number, noun: string): string =>
  `${formatNumber(value)} ${noun}${value === 1 ? '' : 's'}`
export const getTokenCount = (usage: TokenUsage): number => usage.input_tokens + usage.output_tokens
export const formatDate = (at: number | string): string => dateFormat.format(new Date(at))

export function formatCost(cost: number | undefined): string {
  return cost === undefined ? '–' : `$${cost.toFixed(cost > 0 && cost < 0.1 ? 4 : 2)}`
}

export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.round(Math.max(ms, 0))} ms`
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`
  const [seconds, minutes, hours] = [Math.floor(ms / 1000), Math.floor(ms / 60_000), Math.floor(ms / 3_600_000)]
  if (minutes < 60) return `${minutes} min ${seconds % 60} s`
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`
}

const UNITS = [
  ['d', 172_800_000, 86_400_000],
  ['h', 7_200_000, 3_600_000],
  ['min', 60_000, 60_000],
] as const

export function formatRelativeTime(at: number | string): string {
  const offsetMs = new Date(at).getTime() - Date.now()
  const unit = UNITS.find(([, from]) => Math.abs(offsetMs) >= from)
  if (!unit) return offsetMs > 1000 ? 'in under a minute' : 'just now'
  const amount = `${Math.round(Math.abs(offsetMs) / unit[2])} ${unit[0]}`
  return offsetMs > 0 ? `in ${amount}` : `${amount} ago`
}

const SCOPE_LABELS: Record<ApprovalScope, string> = {
  plan: 'Run the plan',
  plan_patch: 'Change the plan',
  task_round: 'Start the next round',
  task_dispatch: 'Start a task',
  tool_call: 'Call',
  uncertain_effect: 'Repeat a call of',
}

export function formatApprovalTitle({ scope, toolName }: { scope: ApprovalScope; toolName?: string }): string {
  return `${SCOPE_LABELS[scope]} ${toolName ?? ''}`.trim()
}
