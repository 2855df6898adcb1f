import { Command } from 'commander'
import { addApprovalsCommand } from './commands/approvals.ts'
import { addDecisionCommands } from './commands/approve-reject.ts'
import { addCancelCommand } from './commands/cancel.ts'
import { addCodecCommand } from './commands/codec.ts'
import { addDashboardCommand } from './commands/dashboard.ts'
import { addDevCommand } from './commands/dev.ts'
import { addDoctorCommand } from './commands/doctor.ts'
import { addEvalCommand } from './commands/eval.ts'
import { addForkCommand } from './commands/fork.ts'
import { addHistoryCommand } from './commands/history.ts'
import { addInitCommand } from './commands/init.ts'
import { addPauseCommand } from './commands/pause.ts'
import { addPlanCommand } from './commands/plan.ts'
import { addProviderCommand } from './commands/provider.ts'
import { addReceiptCommand } from './commands/receipt.ts'
import { addResumeCommand } from './commands/resume.ts'
import { addRunCommand } from './commands/run.ts'
import { addRunsCommand } from './commands/runs.ts'
import { addScheduleCommand } from './commands/schedule.ts'
import { addSendCommand } from './commands/send.ts'
import { addShowCommand } from './commands/show.ts'
import { addStateCommand } from './commands/state.ts'
import { addTaskCommand } from './commands/task.ts'
import { addTraceCommand } from './commands/trace.ts'
import { addVerifyCommand } from './commands/verify.ts'
import { addWatchCommand } from './commands/watch.ts'
import { addWorkerCommand } from './commands/worker.ts'
import { parseNonBlank } from './flags.ts'
import { MANIFEST } from './init/package.ts'
import { printNotice } from './terminal/output.ts'
import { formatPlain } from './terminal/text.ts'

/**
 * The commands, by help heading. `--help` loads every command's file, so a command imports the client, the worker and
 * other slow modules inside its action.
 */
const COMMAND_GROUPS = {
  'Run:': [addRunCommand, addPlanCommand, addTaskCommand, addResumeCommand, addCancelCommand],
  'Steer:': [addPauseCommand, addSendCommand, addStateCommand, addForkCommand, addScheduleCommand],
  'Approve:': [addApprovalsCommand, addDecisionCommands],
  'Inspect:': [
    addRunsCommand,
    addTraceCommand,
    addShowCommand,
    addHistoryCommand,
    addReceiptCommand,
    addVerifyCommand,
    addWatchCommand,
    addDashboardCommand,
  ],
  'Evaluate:': [addEvalCommand],
  'Serve:': [addWorkerCommand, addDevCommand, addCodecCommand],
  'Set up:': [addInitCommand, addDoctorCommand, addProviderCommand],
}

export function createProgram(): Command {
  const program = new Command('fermata')
    .description('Runs teams of agents on Temporal: durable, gated by approvals, and replayable.')
    .version(MANIFEST.version)
    .option(
      '--address <host:port>',
      'a Temporal server (default: TEMPORAL_ADDRESS, else the embedded one)',
      parseNonBlank,
    )
    .option('--namespace <name>', 'the Temporal namespace', parseNonBlank)
    .option('--task-queue <name>', 'the task queue to use', parseNonBlank)
    .option('--data-dir <directory>', "the embedded server's data directory (default: .fermata)", parseNonBlank)
    .option('--json', 'print one JSON document, as when piped')
    .option(
      '--dotenv <file>',
      'set every variable in this file (default: only keys and models from .env)',
      parseNonBlank,
    )
    .option('--no-dotenv', 'read no .env file')
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ outputError: () => undefined })
    .exitOverride()
    .hook('preAction', copyGlobalFlags)
    .hook('preAction', loadEnvironment)
  for (const [heading, commands] of Object.entries(COMMAND_GROUPS)) {
    for (const addCommand of commands) addCommand(program.commandsGroup(heading))
  }
  return program.helpCommand(true)
}

function copyGlobalFlags(program: Command, command: Command): void {
  for (const [name, value] of Object.entries(program.opts())) command.setOptionValue(name, value)
}

/** Loads `.env` before each command, except `init`, which needs no variables, and `doctor`, which checks the file. */
async function loadEnvironment(program: Command, command: Command): Promise<void> {
  if (command.name() === 'init' || command.name() === 'doctor') return
  const { loadDotenv, formatSkippedVariables } = await import('./files/dotenv.ts')
  const loaded = await loadDotenv(program.opts().dotenv)
  // Fermata reads none of the skipped variables, so warn only if the user's tools, targets or MCP servers may run.
  const runsUserCode = ['team', 'file', 'target'].some((flag) => command.getOptionValue(flag))
  if (runsUserCode && loaded?.skippedNames.length) printNotice(formatPlain(formatSkippedVariables(loaded)))
}
