// One team with every feature. Its model responds immediately, so that only the engine is timed.
import { z } from 'zod'
import { defineTool, type TeamConfig } from '../../dist/index.js'
import { type ScriptedReply, scriptedModel } from '../../dist/worker/testing/index.js'

type Calls = Exclude<ScriptedReply, string>['calls']

export const range = (length: number) => Array.from({ length }, (_, index) => index)
const createCallingModel = (...turns: Calls[]) =>
  scriptedModel(({ turn, system }) => (turn < turns.length && !system ? { calls: turns[turn] } : 'Done.'))
const book = defineTool({ name: 'book', description: 'Books.', inputSchema: z.object({}), execute: () => 'Booked.' })
const spawnCall = { name: 'Agent', input: { prompt: 'Look.', description: 'Look', subagent_type: 'Explore' } }
const teamToolCalls: NonNullable<Calls> = [
  { name: 'TaskCreate', input: { subject: 'Look' } },
  { name: 'MemoryWrite', input: { key: 'note', value: 'Seen.' } },
  { name: 'SendMessage', input: { to: 'plain', message: 'Seen.' } },
]

const coordinator = scriptedModel(({ wantsPlan, prompt }) => {
  const tasks = range(Number(/(\d+) tasks/.exec(prompt)?.[1])).map((n) => ({ title: `t${n}`, assignee: 'plain' }))
  return wantsPlan ? JSON.stringify({ tasks }) : 'Done.'
})

export const team: TeamConfig = {
  name: 'sweep',
  coordinator: { adapter: coordinator },
  agents: [
    { name: 'plain', adapter: createCallingModel() },
    { name: 'booker', adapter: createCallingModel([{ name: 'book', input: {} }]), customTools: [book] },
    { name: 'parent', adapter: createCallingModel([spawnCall, spawnCall]), tools: ['Agent'] },
    { name: 'sharer', adapter: createCallingModel(teamToolCalls), tools: teamToolCalls.map(({ name }) => name) },
    { name: 'source', readOnly: true, handle: (_, { bus }) => bus.publish({ type: 'tick' }) },
    {
      name: 'counter',
      readOnly: true,
      subscribe: ['tick'],
      handle: async (_, { state }) => state.set('ticks', ((await state.get<number>('ticks')) ?? 0) + 1),
    },
  ],
  consultants: [{ name: 'judge', adapter: scriptedModel(['{"accept": true, "critique": "Sound."}']) }],
}

export const replanned: TeamConfig = {
  ...team,
  name: 'replanned',
  recovery: { mode: 'repairable', onTaskOutcome: () => undefined },
}
