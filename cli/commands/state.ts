import type { Command } from 'commander'
import type { TeamSnapshot } from '../../client/index.ts'
import type { Json } from '../../common/conversation/messages.ts'
import { createAction } from '../action.ts'
import { parsePositiveInteger, type ServerFlags } from '../flags.ts'
import { withRunSource } from '../run-source.ts'
import type { Report } from '../terminal/output.ts'
import { color, formatMarked, formatQuoted } from '../terminal/text.ts'

export function addStateCommand(program: Command): void {
  program
    .command('state <run-or-file>')
    .description("show a team's memory, board and messages")
    .option('--at <version>', 'the state after this many changes', (at) => (at === '0' ? 0 : parsePositiveInteger(at)))
    .action(createAction(showState))
}

async function showState(runOrFile: string, flags: ServerFlags & { at?: number }): Promise<Report> {
  const { MAIL } = await import('../../common/team/commands.ts')
  const { buildTeamSnapshot } = await import('../../history/views/team-view.ts')
  const snapshot = await withRunSource(runOrFile, flags, (source) => buildTeamSnapshot(source, flags.at))
  return { json: snapshot, lines: formatState(snapshot, MAIL) }
}

function formatState({ version, memory, board, teams, messages }: TeamSnapshot, defaultType: string): string[] {
  const sections = {
    Memory: Object.entries(memory).flatMap(([key, value]) => formatEntry(key, value)),
    Board: board.flatMap(({ id, status, owner, subject, description, output }) =>
      formatEntry(`${id}, ${status}${owner ? `, ${owner}` : ''}: ${subject}`, description, output),
    ),
    Teams: teams.flatMap(({ name, leader, members }) =>
      formatEntry(`${name}, led by ${leader}: ${members.join(', ')}`),
    ),
    Messages: messages.flatMap(({ from, to, type, payload, unreadBy }) => {
      const notes = [type === defaultType ? [] : type, unreadBy.length > 0 ? `unread by ${unreadBy.join(', ')}` : []]
      return formatEntry([`${from} to ${to}`, ...notes.flat()].join('; '), payload)
    }),
  }
  const lines = Object.entries(sections).flatMap(([title, rows]) =>
    rows.length > 0 ? ['', color.bold(title), ...rows] : [],
  )
  return [`Version ${version}${lines.length > 0 ? '' : ': no memory, board or messages.'}`, ...lines]
}

function formatEntry(label: string, ...values: (Json | undefined)[]): string[] {
  const texts = values.flatMap((value) => (typeof value === 'string' ? value : (JSON.stringify(value, null, 2) ?? [])))
  return [formatMarked('•', label), ...texts.map(formatQuoted)]
}
