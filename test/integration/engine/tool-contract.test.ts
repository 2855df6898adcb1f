import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { toStandardJsonSchema } from '@valibot/to-json-schema'
import * as v from 'valibot'
import { z } from 'zod'
import { defineTool, OutcomeUnknownError } from '../../../dist'
import { buildDecision, decodeExportText, useEngine } from '../../support/harness'

const setUp = useEngine()
const IMAGE = { type: 'image', source: { type: 'base64', media_type: 'image/png', data: 'iVBORw0KGgo=' } } as const

/** Starts an agent that calls one tool once with each of these inputs. */
async function startToolAgent(tool, { inputs = [{}], agent = {} }: any = {}) {
  const t = await setUp(({ turn }) =>
    turn < inputs.length ? { calls: [{ name: 'tool', input: inputs[turn] }] } : 'ok',
  )
  const customTools = [defineTool({ name: 'tool', description: '', inputSchema: z.object({}), ...tool })]
  const handle = await t.createFermata().startAgent({ name: 'a', customTools, ...agent }, 'Go.')
  return { t, handle, result: await handle.settled() }
}

test('a schema from another library describes and validates the input', async () => {
  const inputSchema = toStandardJsonSchema(v.object({ count: v.number() }))
  const { t, result } = await startToolAgent(
    { inputSchema, execute: ({ count }) => `${count + 1}` },
    { inputs: [{ count: 'x' }, { count: 1 }] },
  )
  expect(t.model.requests[0].body.tools[0].function.parameters.properties).toEqual({ count: { type: 'number' } })
  expect(result.toolCalls.map(({ output }) => output)).toEqual([expect.stringContaining('(at count)'), '2'])
  expect(() => defineTool({ name: 'x', description: '', inputSchema: v.object({}), execute: () => '' })).toThrow(
    /no JSON Schema/,
  )
})

test("the model receives a tool's modelOutput instead of its data", async () => {
  const { t, result } = await startToolAgent({
    execute: () => ({ data: { row: 'private-row' }, modelOutput: [{ type: 'text', text: 'A chart.' }, IMAGE] }),
  })
  const { body, results } = t.model.requests[1]
  expect(results[0].content).toBe('A chart.')
  expect(body.messages.at(-1).content).toContainEqual(expect.objectContaining({ type: 'image_url' }))
  expect(JSON.stringify(body)).not.toContain('private-row')
  expect(result.toolCalls[0]).toMatchObject({ output: 'A chart.', data: { row: 'private-row' } })
})

test.each([
  ['fails its outputSchema', { outputSchema: z.number(), execute: () => ({ data: 'x' }) }],
  ['has malformed media', { execute: () => ({ data: 1, modelOutput: [{ type: 'image' }] }) }],
  [
    'has a getter that throws',
    {
      execute: () => ({
        get total() {
          throw new Error('closed')
        },
      }),
    },
  ],
])('a result that %s reports that the tool ran', async (_name, tool) => {
  expect((await startToolAgent(tool)).result.toolCalls).toMatchObject([
    { isError: true, output: expect.stringContaining('ran, but') },
  ])
})

test("a tool's output limit overrides its agent's", async () => {
  const { result } = await startToolAgent(
    { maxOutputChars: 10, execute: () => 'abcdefg-------------xyz' },
    { agent: { maxToolOutputChars: 1000 } },
  )
  expect(result.toolCalls[0].output).toBe('abcdefg\n[… 13 characters cut …]\nxyz')
})

test("credentials reach their agent's tools without being recorded", async () => {
  const password = 'pa"ss-1'
  const execute = jest.fn((_input, { credentials }) => ({
    data: credentials,
    modelOutput: `${credentials.db} ${JSON.stringify(credentials)}`,
  }))
  const { handle, result } = await startToolAgent({ execute }, { agent: { credentials: { db: password } } })
  expect(execute.mock.calls[0][1].credentials).toEqual({ db: password })
  expect(result.toolCalls[0]).toMatchObject({ output: '[redacted] {"db":"[redacted]"}', data: { db: '[redacted]' } })
  expect(decodeExportText(await handle.history())).not.toContain('ss-1')
})

test('an approved call does not run if its preview has changed', async () => {
  let balance = 10
  const execute = jest.fn(() => 'done')
  const { handle, result } = await startToolAgent({ requireApproval: true, preview: () => `${balance} → 0`, execute })
  expect(result.pendingApprovals[0].content.preview).toBe('10 → 0')
  balance = 9000
  await handle.decide(buildDecision(result.pendingApprovals[0]))
  expect((await handle.result()).toolCalls[0].output).toContain('changed since it was approved')
  expect(execute).not.toHaveBeenCalled()
})

describe('a call whose outcome is unknown', () => {
  const mockUnknownOutcomes = (times) =>
    jest.fn(() => (times-- > 0 ? Promise.reject(new OutcomeUnknownError('The line dropped')) : 'sent'))

  test('is resolved by either answer of reconcile', async () => {
    const [found, absent] = [mockUnknownOutcomes(1), mockUnknownOutcomes(1)]
    const happened = await startToolAgent({ execute: found, reconcile: () => ({ happened: true, result: 'found it' }) })
    const repeated = await startToolAgent({ execute: absent, reconcile: () => ({ happened: false }) })
    expect([happened, repeated].map(({ result }) => result.toolCalls[0].output)).toEqual(['found it', 'sent'])
    expect([found.mock.calls.length, absent.mock.calls.length]).toEqual([1, 2])
  })

  test.each([
    ['has none', undefined, 1],
    ['cannot tell', () => undefined, 1],
    ['throws', () => Promise.reject(new Error('Down')), 1],
    ['keeps saying no', () => ({ happened: false }), 4],
  ])('goes to a reviewer when reconcile %s', async (_name, reconcile, runs) => {
    const execute = mockUnknownOutcomes(Infinity)
    expect((await startToolAgent({ execute, reconcile })).result.pendingApprovals).toMatchObject([
      { scope: 'uncertain_effect' },
    ])
    expect(execute).toHaveBeenCalledTimes(runs)
  })
})

test('a shared shell executor is started and disposed of once for each worker', async () => {
  const t = await setUp(({ turn }) => (turn === 0 ? { calls: [{ name: 'bash', input: { command: 'ls' } }] } : 'ok'))
  const executor = {
    start: jest.fn(),
    dispose: jest.fn(),
    exec: async (command) => ({ stdout: `ran ${command}`, stderr: '', exitCode: 0 }),
  }
  const fermata = t.createFermata({ defaultShellExecutor: executor })
  for (const name of ['a', 'b'])
    expect((await fermata.runAgent({ name, toolPreset: 'full' }, 'Go.')).toolCalls[0].output).toBe('ran ls')
  expect(executor.dispose).not.toHaveBeenCalled()
  await fermata.close()
  expect([executor.start, executor.dispose].map(({ mock }) => mock.calls.length)).toEqual([1, 1])
})

test('a reviewer of a file edit sees its diff', async () => {
  const edit = { name: 'file_edit', input: { path: 'a.txt', old_string: 'two', new_string: '2' } }
  const t = await setUp(({ turn }) => (turn === 0 ? { calls: [edit] } : 'ok'))
  writeFileSync(join(t.directory, 'a.txt'), 'one\ntwo\n')
  const handle = await t.createFermata().startAgent({ name: 'a', toolPreset: 'readwrite', cwd: t.directory }, 'Go.', {
    requireApproval: { tools: 'consequential' },
  })
  const [request] = (await handle.settled()).pendingApprovals
  expect(request.content.preview).toContain(' one\n-two\n+2\n')
  await handle.decide(buildDecision(request))
  await handle.result()
  expect(readFileSync(join(t.directory, 'a.txt'), 'utf8')).toBe('one\n2\n')
})
