// The run in the docs' screenshots. The engine and the file tools are real. The model's replies, delays and usage are scripted.

import { setTimeout as sleep } from 'node:timers/promises'
import type { LLMAdapter, TeamConfig } from '../../dist/index.js'
import { scriptedModel } from '../../dist/worker/testing/index.js'

export const GOAL = 'Prepare release 2.4: review the changes, check the dependencies and update the changelog'
export const FILES = {
  'commits.txt': 'Add CSV export\nFix rounding of refunds\nDrop Node 18\n',
  'package.json': '{ "name": "ledger", "version": "2.4.0", "engines": { "node": ">=20" } }\n',
  'CHANGELOG.md': '# Changelog\n\n## Unreleased\n\n## 2.3.1\n\n- Fixed the order of monthly totals.\n',
}
const NOTES = '## 2.4.0\n\n- Added CSV export.\n- Fixed the rounding of refunds.\n- Node 20 is now required.'
const ANSWER = `Release 2.4.0 is ready to tag.

It adds CSV export and fixes the rounding of refunds. One change breaks compatibility: Node 18 is no longer supported. The changelog says so, and its edit was approved.`

const buildReadCall = (path: string) => ({ name: 'file_read', input: { path } })
const editCall = { name: 'file_edit', input: { path: 'CHANGELOG.md', old_string: '## Unreleased', new_string: NOTES } }
type Call = { name: string; input: Record<string, string> }
const TASKS: [title: string, assignee: string, dependencyIndexes: number[], calls: Call[], answer: string][] = [
  ['Collect the changes', 'researcher', [], [buildReadCall('commits.txt')], 'Three changes since 2.3.1.'],
  [
    'Find breaking changes',
    'reviewer',
    [0],
    [buildReadCall('commits.txt'), buildReadCall('package.json')],
    'Node 18 is dropped.',
  ],
  ['Check dependencies', 'researcher', [0], [buildReadCall('package.json')], 'No dependency has changed.'],
  ['Draft release notes', 'writer', [0], [], NOTES],
  ['Update the changelog', 'writer', [1, 3], [editCall], 'The changelog has a section for 2.4.0.'],
  ['Sign off the release', 'reviewer', [2, 4], [buildReadCall('CHANGELOG.md')], 'The changelog matches the commits.'],
]

const script = scriptedModel(({ wantsPlan, prompt, turn }) => {
  const plan = TASKS.map(([title, assignee, dependencyIndexes]) => {
    return {
      title,
      description: `${title} for 2.4.`,
      assignee,
      dependsOn: dependencyIndexes.map((index) => TASKS[index][0]),
    }
  })
  if (wantsPlan) return JSON.stringify({ tasks: plan })
  const [, , , calls = [], answer = ANSWER] = TASKS.find(([title]) => prompt.startsWith(`# Task: ${title}`)) ?? []
  return turn === 0 && calls.length > 0 ? { calls } : answer
})

const adapter: LLMAdapter = {
  name: 'scripted',
  async chat(request, options) {
    const reply = await script.chat(request, options)
    const [input_tokens, output_tokens] = [request, reply.content].map((content) => JSON.stringify(content).length >> 1)
    await sleep(400 + Math.min(output_tokens * 8, 900) + (input_tokens % 7) * 90)
    return { ...reply, usage: { input_tokens, output_tokens } }
  },
}

export const buildTeamConfig = (cwd: string): Omit<TeamConfig, 'name'> => ({
  requireApproval: { tools: 'consequential' },
  approvalPolicy: { expiresInMs: 86_400_000 },
  coordinator: { adapter },
  agents: ['researcher', 'reviewer', 'writer'].map((name) => ({ name, adapter, cwd, toolPreset: 'readwrite' })),
})
