import type { Command } from 'commander'
import { createAction } from '../action.ts'
import { addStartFlags, parseNonBlank, type StartFlags } from '../flags.ts'
import type { Report } from '../terminal/output.ts'

export function addTaskCommand(program: Command): void {
  addStartFlags(program.command('task'))
    .description('run a given list of tasks')
    .requiredOption('--file <file>', 'a file of { team, tasks }', parseNonBlank)
    .option('--team <file>', "use this team instead of the file's", parseNonBlank)
    .action(createAction(runTasks))
}

async function runTasks(flags: StartFlags & { file: string; team?: string }): Promise<Report> {
  const { checkRun } = await import('../../client/runs/start-run.ts')
  const { executeRun } = await import('../execute-run.ts')
  const { readTasksFile } = await import('../files/team-file.ts')
  const { tasks, ...file } = await readTasksFile(flags.file, flags)
  const options = { runId: flags.runId, requireApproval: flags.requireApproval }
  checkRun({ team: file.team.name, tasks }, options)
  return executeRun(file, flags, { getHandle: (fermata, team) => fermata.startTasks(team, tasks, options) })
}
