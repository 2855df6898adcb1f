import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { FermataClient } from '../../../dist/client'
import { ROOT, useServer } from '../../support/cli'
import { SHARED_TEMPORAL } from '../../support/shared-server'

const setUp = useServer()

/** Runs an example as a user does, and reads its run back from the server. */
async function runExample(space, name, ...args) {
  const { code, stdout, stderr } = await space.spawn([
    process.execPath,
    join(ROOT, 'examples', name, 'index.ts'),
    ...args,
  ]).done
  expect({ code, stderr }).toMatchObject({ code: 0 })
  const client = new FermataClient({ temporal: SHARED_TEMPORAL })
  try {
    const run = client.getRun(/Run (\S+) has finished/.exec(stdout)![1])
    const state = await run.teamState()
    const earlier = await Promise.all(Array.from({ length: state.version }, (_, at) => run.teamState({ at })))
    return { stdout, state, earlier, model: (await run.source()).projection }
  } finally {
    await client.close()
  }
}

async function setUpWithoutModel() {
  const space = await setUp(() => ({ status: 400 }))
  space.env.FERMATA_MODEL = ''
  return space
}

test('the survey delegates a real source tree to two sub-agents', async () => {
  const tree = join(ROOT, 'workflows')
  const files = readdirSync(tree, { recursive: true, encoding: 'utf8' }).filter((file) => file.endsWith('.ts'))
  const findLines = (pattern, file) =>
    readFileSync(join(tree, file), 'utf8')
      .split('\n')
      .flatMap((line, index) => (pattern.test(line) ? index + 1 : []))
  const space = await setUpWithoutModel()
  const { stdout, state, earlier, model } = await runExample(space, 'survey', tree, 'runConversation')

  const [map, plan] = state.board
  expect(state.board).toMatchObject([
    { owner: 'Explore', status: 'completed' },
    { owner: 'Plan', status: 'completed' },
  ])
  expect(earlier.map(({ board }) => `${board.map(({ status }) => status)}`)).toContain('in_progress,in_progress')
  const peakCount = Math.max(...files.map((file) => findLines(/\bfunction\b/, file).length))
  expect(map.output).toMatch(new RegExp(`^There are ${files.length} source files.*\n- \\S+: ${peakCount}\n`))
  const edits = files.flatMap((file) => {
    const lines = findLines(/\brunConversation\b/, file)
    return lines.length > 0 ? `Edit ${file} at ${lines.join(', ')}.` : []
  })
  expect(edits.length).toBeGreaterThan(1)
  expect(plan.output!.match(/Edit .*/g)!.sort()).toEqual(edits.sort())
  expect(stdout).toContain(plan.output)

  // Their ids contain the turn that started them, which is the same for both.
  expect([...model.conversations.values()].filter(({ role }) => role === 'child')).toMatchObject([
    { agent: 'lead/Explore', id: expect.stringMatching(/:2-3$/) },
    { agent: 'lead/Plan', id: expect.stringMatching(/:2-4$/) },
  ])
  expect(space.model.requests).toEqual([])
}, 120_000)

test('the pipeline produces a matching pattern after one revision', async () => {
  const ids = readFileSync(join(ROOT, 'examples/pipeline/orders.log'), 'utf8').match(/(?<=order=)\S+/g)!
  const { stdout, state, earlier } = await runExample(await setUpWithoutModel(), 'pipeline')

  expect(state.messages.map(({ from, type }) => `${from} ${type}`)).toEqual([
    'researcher researched',
    'coder drafted',
    'reviewer rework',
    'coder drafted',
    'reviewer approved',
  ])
  const listUnmatchedIds = ({ memory }) => [...ids, 'WX-10'].filter((id) => !new RegExp(memory.pattern).test(id))
  expect(listUnmatchedIds(earlier.find(({ memory }) => memory.pattern)!)).toEqual(['KT-1002-B', 'EXP-20417', 'WX-10'])
  expect(listUnmatchedIds(state)).toEqual(['WX-10'])
  expect(stdout).toContain(
    `Draft 1 missed KT-1002-B and EXP-20417.\nDraft 2 passed.\nThe pattern is ${state.memory.pattern}\n`,
  )
}, 120_000)

test.each([
  ['survey', { tools: expect.arrayContaining(['Agent', 'TaskCreate', 'grep']) }],
  ['pipeline', { prompt: expect.stringContaining('review/2: passed') }],
])(
  'the %s calls the model that FERMATA_MODEL names',
  async (name, request) => {
    const space = await setUp(() => 'From the server.')
    expect((await runExample(space, name)).stdout).toContain('From the server.')
    expect(space.model.requests).toMatchObject([request])
  },
  120_000,
)
