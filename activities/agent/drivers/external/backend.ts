import { z } from 'zod'
import type { Json } from '../../../../common/conversation/messages.ts'
import { listSecretEncodings, MIN_KEY_CHARS, selectSecretValues } from '../../../../platform/secrets.ts'

interface Command {
  command: string
  args?: string[]
  /** Added to a minimal environment. Values other than ordinary settings are masked in the agent's output. */
  env?: Record<string, string>
  /** The working directory. Default: the agent's `cwd`. */
  cwd?: string
  /** If the output exceeds this limit, the process is terminated and its task fails. Default 1,000,000. */
  maxOutputChars?: number
  /** Time limit to finish or request a permission. Then it is terminated, outcome unknown. Default 3,600,000. */
  timeoutMs?: number
}

/** An arbitrary program that receives the prompt and writes the answer to standard output. */
export interface ProcessBackend extends Command {
  kind: 'process'
  /** How the prompt is passed to the program. Default `stdin`. */
  input?: 'stdin' | 'argument' | 'none'
}

/** A permission request, as the ACP agent describes it. */
export type PermissionRequest = {
  title: string
  kind: string
  rawInput?: Json
  locations?: Json
  /** The agent's preview of the action, such as a diff. */
  content?: Json
  optionKinds: string[]
}

/** A program that implements the Agent Client Protocol on its standard input and output. */
export interface AcpBackend extends Command {
  kind: 'acp'
  /** If unset, each request goes to the agent's `onToolCall` gate, or to a reviewer if there is none. */
  permission?: 'auto-approve' | 'reject' | ((request: PermissionRequest) => boolean | Promise<boolean>)
}

export type Backend = ProcessBackend | AcpBackend

const command = z.strictObject({
  command: z.string().min(1),
  args: z.array(z.string()).optional(),
  env: z.record(z.string(), z.string()).optional(),
  cwd: z.string().min(1).optional(),
  maxOutputChars: z.int().positive().max(10_000_000).optional(),
  timeoutMs: z.int32().positive().optional(),
})

export const backendSchema: z.ZodType = z.discriminatedUnion('kind', [
  command.extend({ kind: z.literal('process'), input: z.enum(['stdin', 'argument', 'none']).optional() }),
  command.extend({
    kind: z.literal('acp'),
    permission: z
      .union([z.enum(['auto-approve', 'reject']), z.function()], 'Expected "auto-approve", "reject" or a function')
      .optional(),
  }),
])

/** Excludes values shorter than `MIN_KEY_CHARS`, as in `DEBUG=1`, because masking them would corrupt the answer. */
export function listSecrets({ env = {} }: Backend): string[] {
  return listSecretEncodings(selectSecretValues(env).filter(({ length }) => length >= MIN_KEY_CHARS))
}
