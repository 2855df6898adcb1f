// Three code agents write a regular expression for the order ids in a log. The bus says when there is work, and the
// blackboard holds it. What a handler writes and publishes takes effect together and once, so none needs to guard that.

import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { AgentConfig } from 'fermata-agents'
import * as scripts from './scripted-replies.ts'

const MAX_ROUNDS = 3

const researcher: AgentConfig = {
  name: 'researcher',
  capabilities: ['research'],
  readOnly: true,
  async handle({ payload }, { state, bus }) {
    const log = await readFile(join(import.meta.dirname, 'orders.log'), 'utf8')
    const ids = [...log.matchAll(/order=(\S+)/g)].map(([, id]) => id)
    state.set('ids', ids)
    bus.publish({ type: 'researched', payload: { examples: ids.slice(0, payload.examples) } })
    return `Found ${ids.length} order ids.`
  },
}

const coder: AgentConfig = {
  name: 'coder',
  subscribe: ['researched', 'rework'],
  readOnly: true,
  async handle({ payload }, { state, bus }) {
    const last = (await state.get<{ round: number; shapes: string[] }>('draft')) ?? { round: 0, shapes: [] }
    const shapes = [...new Set([...last.shapes, ...payload.examples.map(shapeOf)])]
    state.set('draft', { round: last.round + 1, shapes })
    state.set('pattern', `^(?:${shapes.join('|')})$`)
    bus.publish({ type: 'drafted', payload: { round: last.round + 1 } })
  },
}

const reviewer: AgentConfig = {
  name: 'reviewer',
  subscribe: ['drafted'],
  readOnly: true,
  async handle({ payload: { round } }, { state, bus }) {
    const pattern = new RegExp((await state.get<string>('pattern')) ?? '')
    const missed = ((await state.get<string[]>('ids')) ?? []).filter((id) => !pattern.test(id))
    state.set(`review/${round}`, missed.length > 0 ? `missed ${missed.join(' and ')}` : 'passed')
    if (missed.length === 0) bus.publish({ type: 'approved', payload: { round } })
    else if (round < MAX_ROUNDS) bus.publish({ type: 'rework', payload: { examples: missed } })
  },
}

/** A model agent in the same graph. With FERMATA_MODEL set, it needs no model settings of its own. */
const reporter: AgentConfig = {
  name: 'reporter',
  systemPrompt: 'You report on work from the shared memory that you are shown. Give the pattern, and each review.',
  ...(scripts.inUse && { adapter: scripts.reporter }),
}

/** Gives `[A-Z]{2}-\d{4}` for WX-1042. */
function shapeOf(id: string): string {
  return id.replace(/[A-Z]+|\d+/g, (run) => `${/\d/.test(run) ? '\\d' : '[A-Z]'}{${run.length}}`)
}

export default { name: 'pipeline', agents: [researcher, coder, reviewer, reporter] }
