import type { Command } from 'commander'
import { createAction } from '../action.ts'
import { EXIT } from '../errors.ts'
import { type ServerFlags, TEAM_FILE_HELP } from '../flags.ts'
import type { Report } from '../terminal/output.ts'
import { color, formatMarked } from '../terminal/text.ts'

const MARKS = { ok: color.green('✓'), warning: color.yellow('!'), failed: color.red('✗') }

export function addDoctorCommand(program: Command): void {
  program
    .command('doctor')
    .description('check Node, the server, workers, keys and team files')
    .option('--team <file...>', TEAM_FILE_HELP)
    .action(createAction(runDoctor))
}

async function runDoctor(flags: ServerFlags & { team?: string[] }): Promise<Report> {
  const { runChecks } = await import('../doctor-checks.ts')
  const checks = await runChecks(flags.team ?? [], flags)
  const ok = checks.every(({ state }) => state !== 'failed')
  return {
    json: { ok, checks },
    lines: checks.map(({ check, state, message }) => formatMarked(`${MARKS[state]} ${check.padEnd(7)}`, message)),
    exitCode: ok ? EXIT.ok : EXIT.failed,
  }
}
