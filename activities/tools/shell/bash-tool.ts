import { mkdir } from 'node:fs/promises'
import { resolve } from 'node:path'
import { z } from 'zod'
import { redactCredentials } from '../../../common/util/redact-credentials.ts'
import { defineTool, type Tool } from '../define-tool.ts'
import { EXIT_CODES, type ShellExecutor, type ShellResult, startShellExecutor } from './executor.ts'

const MAX_TIMEOUT_MS = 3_600_000
/** Time for an executor to start, and to kill a command that has timed out. */
const EXECUTOR_MARGIN_MS = 300_000

const inputSchema = z.object({
  command: z
    .string()
    .min(1)
    .refine((command) => !command.includes('\0'), 'A command cannot hold a NUL character'),
  timeout: z.int().min(1).max(MAX_TIMEOUT_MS).default(30_000).describe('Milliseconds until the command is killed.'),
  cwd: z.string().optional().describe('The directory to start in: absolute, or relative to the working directory.'),
})

/** `executor` enforces `timeout` and returns a killed command's output. `timeoutMs` applies if `executor` hangs. */
export function createBashTool(executor: ShellExecutor): Tool {
  return defineTool({
    name: 'bash',
    description:
      'Run a command in a new bash shell, with no input. Variables and "cd" do not carry over to the next call, ' +
      'and background processes end with the command. Long output loses its middle.',
    inputSchema,
    consequential: true,
    timeoutMs: MAX_TIMEOUT_MS + EXECUTOR_MARGIN_MS,
    async execute({ command, timeout, cwd = '.' }, { cwd: workspace, dataDir, abortSignal }) {
      await startShellExecutor(executor)
      if (workspace !== null) await mkdir(workspace, { recursive: true })
      const options = { cwd: resolve(workspace ?? '.', cwd), workspace, dataDir, timeoutMs: timeout, abortSignal }
      const result = await executor.exec(command, options)
      return { data: formatResult(result, timeout), isError: result.exitCode !== 0 }
    },
  })
}

function formatResult(result: ShellResult, timeoutMs: number): string {
  const [stdout, stderr] = [result.stdout, result.stderr].map((text) => redactCredentials(text).trimEnd())
  const parts = [stdout, stderr && `[stderr]\n${stderr}`, formatExitStatus(result, timeoutMs)]
  return parts.filter(Boolean).join('\n') || '[The command succeeded with no output.]'
}

function formatExitStatus({ exitCode, timedOut }: ShellResult, timeoutMs: number): string {
  if (timedOut ?? exitCode === EXIT_CODES.timedOut) {
    return (
      `[Exit code ${exitCode}: killed part-way, at its timeout of ${timeoutMs} ms. ` +
      'Some of its effects may have happened, so check before you run it again.]'
    )
  }
  return exitCode === 0 ? '' : `[Exit code ${exitCode}]`
}
