import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { z } from 'zod'
import { defineTool } from '../../../dist'
import { findTemporalBinary } from '../../../dist/worker/embedded-server/temporal-binary'

export const GATED = { requireApproval: { tools: 'consequential' } } as const
export const ONE_TASK = [{ title: 'a' }]

export const createTool = (name, config = {}) =>
  defineTool({ name, description: '', inputSchema: z.looseObject({}), execute: () => 'done', ...config })

/** A model that makes these turns of calls, and then answers "finished". */
export const replyWithTurns =
  (...turns) =>
  ({ turn }) =>
    turn < turns.length ? { calls: turns[turn] } : 'finished'

export const buildToolUse = (name, input = {}) => ({ name, input })

export async function runTemporalCli(t, ...args) {
  await promisify(execFile)(
    await findTemporalBinary(),
    [...args, '--address', t.fleet.address, '--namespace', t.fleet.namespace],
    { env: process.env },
  )
}

export async function expectVerified(handle) {
  expect((await handle.verify()).failures).toEqual([])
}
