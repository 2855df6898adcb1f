import type { Command } from 'commander'
import { createAction } from '../action.ts'
import { addGoalFlags, addStartFlags, parseJsonPath, parseNonBlank, TEAM_FILE_HELP } from '../flags.ts'
import { runGoal } from './run.ts'

export function addPlanCommand(program: Command): void {
  addStartFlags(addGoalFlags(program.command('plan')))
    .description('write the plan for a goal to a file, and run no task')
    .requiredOption('--team <file>', TEAM_FILE_HELP, parseNonBlank)
    .option('--output <file>', 'write the plan to this new file', parseJsonPath, 'plan.json')
    .action(createAction((flags) => runGoal(flags, { planOnly: true })))
}
