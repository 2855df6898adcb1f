import { type Command, Option } from 'commander'
import type { TeamRunOptions } from '../../client/runs/start-run.ts'
import { createAction } from '../action.ts'
import {
  addGoalFlags,
  addStartFlags,
  type GoalFlags,
  parseNonBlank,
  type StartFlags,
  TEAM_FILE_HELP,
} from '../flags.ts'
import type { Report } from '../terminal/output.ts'

type RunFlags = StartFlags & GoalFlags & { team: string; mode?: 'single' | 'team'; plan?: string }

export function addRunCommand(program: Command): void {
  addStartFlags(addGoalFlags(program.command('run')))
    .description('plan a goal and run its tasks')
    .requiredOption('--team <file>', TEAM_FILE_HELP, parseNonBlank)
    .addOption(
      new Option('--mode <mode>', 'team plans, and single does not (default: a router decides)').choices([
        'team',
        'single',
      ]),
    )
    .addOption(
      new Option('--plan <file>', 'run the tasks of this plan, instead of a goal')
        .argParser(parseNonBlank)
        .conflicts(['goal', 'goalFile', 'mode']),
    )
    .action(
      createAction((flags: RunFlags) =>
        flags.plan ? runPlan(flags.plan, flags) : runGoal(flags, { mode: flags.mode }),
      ),
    )
}

export async function runGoal(flags: RunFlags, planning: Pick<TeamRunOptions, 'mode' | 'planOnly'>): Promise<Report> {
  const { checkRun } = await import('../../client/runs/start-run.ts')
  const { executeRun } = await import('../execute-run.ts')
  const { readGoal } = await import('../files/goal.ts')
  const { readTeamFile } = await import('../files/team-file.ts')
  const goal = await readGoal(flags)
  const file = await readTeamFile(flags.team, flags)
  const options = { ...planning, runId: flags.runId, requireApproval: flags.requireApproval }
  checkRun({ team: file.team.name, goal }, options)
  return executeRun(file, flags, { getHandle: (fermata, team) => fermata.startTeam(team, goal, options) })
}

async function runPlan(path: string, flags: RunFlags): Promise<Report> {
  const { checkRun } = await import('../../client/runs/start-run.ts')
  const { executeRun } = await import('../execute-run.ts')
  const { readPlanFile, readTeamFile } = await import('../files/team-file.ts')
  const file = await readTeamFile(flags.team, flags)
  const plan = await readPlanFile(path, file.team)
  const options = { runId: flags.runId, requireApproval: flags.requireApproval }
  checkRun({ team: file.team.name, tasks: plan.tasks }, options)
  return executeRun(file, flags, { getHandle: (fermata, team) => fermata.startFromPlan(team, plan, options) })
}
