import type { Command } from 'commander'
import { buildOutcomeReport, createAction } from '../action.ts'
import { withClient } from '../connection.ts'
import { parseNonBlank, type ServerFlags } from '../flags.ts'
import type { Report } from '../terminal/output.ts'

export function addSendCommand(program: Command): void {
  program
    .command('send <run> <to> <message>')
    .description("send a message to an agent, a task's id, or * for all")
    .option('--type <type>', 'for code agents that subscribe to it (default: an ordinary message)', parseNonBlank)
    .action(createAction(sendMessage))
}

async function sendMessage(
  runId: string,
  to: string,
  text: string,
  flags: ServerFlags & { type?: string },
): Promise<Report> {
  await withClient(flags, (client) => client.getRun(runId).send(to, text, { type: flags.type }))
  return buildOutcomeReport(runId, 'sent', `Sent to ${to}. It is read after the call in flight, or with the next task.`)
}
