import { existsSync, realpathSync } from 'node:fs'
import { delimiter, isAbsolute, join, relative } from 'node:path'
import { quote } from 'shlex'
import type { PendingApproval } from '../client/index.ts'
import { escapeInline } from '../common/util/escape.ts'
import type { ExecutionFlags, ServerFlags } from './flags.ts'

const MAIN_PATH = join(import.meta.dirname, 'main.js')
const TEAM_FILE_PLACEHOLDER = 'TEAM_FILE'

/** Formats suggested follow-up commands for a run, quoted for a POSIX shell in the current working directory. */
export class NextCommands {
  private readonly serverFlags: ServerFlags
  private readonly programWords = getProgramWords()

  constructor(serverFlags: ServerFlags) {
    this.serverFlags = serverFlags
  }

  formatApprove({ runId, id, requestHash }: PendingApproval): string {
    return this.formatCommand('approve', [runId, id], { hash: requestHash })
  }

  formatApprovals(runId: string): string {
    return this.formatCommand('approvals', [runId], {})
  }

  /** Repeats the override flags, so that the run resumes with the same configuration. */
  formatResume(
    runId: string,
    team: string,
    { orchestrator, coordinator, settings, output }: ExecutionFlags = {},
  ): string {
    const flags = { team, orchestrator, coordinator, settings, output, 'task-queue': this.serverFlags.taskQueue }
    return this.formatCommand('resume', [runId], flags)
  }

  private formatCommand(command: string, operands: string[], commandFlags: Record<string, string | undefined>): string {
    const { address, namespace, dataDir, dotenv } = this.serverFlags
    const flags = Object.entries({ ...commandFlags, address, namespace, 'data-dir': dataDir, dotenv }).flatMap(
      ([name, value]) => (value === undefined ? [] : value === false ? [`--no-${name}`] : [`--${name}`, value]),
    )
    const looksLikeFlag = operands.some((operand) => operand.startsWith('-'))
    const args = looksLikeFlag ? [...flags, '--', ...operands] : [...operands, ...flags]
    return [...this.programWords, command, ...args].map(quoteShellWord).join(' ')
  }
}

/** Formats how to resume `runId` in the user's own process, for a command that does not know the team file. */
export function formatResumeAdvice(runId: string, flags: ServerFlags): string[] {
  return [
    `If no worker serves this run, resume it here, with its team file as ${TEAM_FILE_PLACEHOLDER}:`,
    indentLine(new NextCommands(flags).formatResume(runId, TEAM_FILE_PLACEHOLDER)),
  ]
}

export function indentLine(line: string): string {
  return `  ${line}`
}

/** Quotes `word`. If it has non-printing characters, uses `$'\xNN'` byte escapes, which are exact and safe to print. */
function quoteShellWord(word: string): string {
  if (escapeInline(word) === word) return quote(word)
  return `$'${Buffer.from(word).toString('hex').replace(/../g, '\\x$&')}'`
}

/** Returns `fermata` only if `PATH` resolves it to this program. Ignores npm's temporary `.bin` entries. */
function getProgramWords(): string[] {
  const executable = (process.env.PATH ?? '')
    .split(delimiter)
    .filter((directory) => isAbsolute(directory) && !directory.endsWith('.bin'))
    .map((directory) => join(directory, 'fermata'))
    .find((path) => existsSync(path))
  if (executable && realpathSync(executable) === MAIN_PATH) return ['fermata']
  const relativePath = relative('.', MAIN_PATH)
  return ['node', relativePath.startsWith('..') ? MAIN_PATH : relativePath]
}
