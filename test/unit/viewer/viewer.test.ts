import fc from 'fast-check'
import { StreamedText } from '../../../dist/cli/views/streamed-text'
import { renderOfflinePage } from '../../../dist/viewer/html'
import { ContentFilter } from '../../../dist/viewer/shown-text'
import { applyDraftEvent } from '../../../viewer/page/live/drafts'
import { canLayOut, layOut, NODE } from '../../../viewer/page/run/layout'
import { computeStages, getNeighbourhood } from '../../../viewer/page/run/shape'
import { buildTimeScale } from '../../../viewer/page/run/time-scale'

const SEEDED = { seed: 8, numRuns: 100 }
const graphs = fc
  .array(fc.array(fc.nat(), { maxLength: 3 }), { minLength: 1, maxLength: 14 })
  .map((picks) =>
    picks.map((taskDependencies, task) =>
      task === 0 ? [] : [...new Set(taskDependencies.map((pick) => pick % task))],
    ),
  )

test('each task is in the stage after its last dependency', () => {
  const checkProperty = (dependencies: number[][]) => {
    const stages = computeStages(dependencies)
    const getDepth = (task) => stages.findIndex((stage) => stage.includes(task))
    expect(stages.flat()).toHaveLength(dependencies.length)
    for (const [task, taskDependencies] of dependencies.entries())
      expect(getDepth(task)).toBe(Math.max(-1, ...taskDependencies.map(getDepth)) + 1)
  }
  fc.assert(fc.property(graphs, checkProperty), SEEDED)
})

test('a layout has no overlapping tasks and only left-to-right edges', () => {
  const checkProperty = (dependencies: number[][]) => {
    const { nodes, edges } = layOut(dependencies, [...dependencies.keys()])
    const overlaps = (a) =>
      nodes.some((b) => a !== b && Math.abs(a.x - b.x) < NODE.width && Math.abs(a.y - b.y) < NODE.height)
    expect(nodes.filter(overlaps)).toEqual([])
    expect(edges.filter(({ from, to, path }) => nodes[from]!.x < nodes[to]!.x && !path.includes('NaN'))).toHaveLength(
      dependencies.flat().length,
    )
  }
  fc.assert(fc.property(graphs, checkProperty), { ...SEEDED, numRuns: 30 })
})

test('a graph that is too long or too dense to lay out still has a small neighbourhood', () => {
  const chain = Array.from({ length: 50_000 }, (_, task) => (task ? [task - 1] : []))
  const dense = Array.from({ length: 40 }, (_, task) => [...Array(task).keys()])
  expect([canLayOut(chain), canLayOut(dense), computeStages(chain).length]).toEqual([false, false, 50_000])
  expect(getNeighbourhood(chain, 100, 2)).toEqual([98, 99, 100, 101, 102])
  expect(getNeighbourhood(dense, 20, 4)).toHaveLength(9)
})

test('the time scale compresses a long wait while preserving order and bounds', () => {
  const times = fc.integer({ min: -1000, max: 1e8 })
  const work = fc.array(fc.tuple(times, fc.nat(5000)).map(([from, ms]): [number, number] => [from, from + ms]))
  const checkProperty = (intervals, end: number, a: number, b: number) => {
    const { at } = buildTimeScale([0, end], intervals)
    const positions = [0, at(Math.min(a, b)), at(Math.max(a, b)), 1]
    expect(positions.every(Number.isFinite)).toBe(true)
    expect(positions).toEqual(positions.toSorted((x, y) => x - y))
  }
  fc.assert(fc.property(work, fc.nat(1e8), times, times, checkProperty), SEEDED)

  const day = 86_400_000
  const scale = buildTimeScale(
    [0, day + 2000],
    [
      [0, 1000],
      [day + 1000, day + 2000],
    ],
  )
  expect(scale.breaks).toEqual([[1000, day + 1000]])
  const steady = Array.from({ length: 60 }, (_, call): [number, number] => [call * 6000, call * 6000 + 1])
  expect(buildTimeScale([0, 360_000], steady).breaks).toEqual([])
  expect(scale.at(1000)).toBeGreaterThan(0.45)
  expect(scale.timeAt(scale.at(day + 1500))).toBeCloseTo(day + 1500)
})

test('no text can escape the script element that contains the data', async () => {
  const texts = fc.array(
    fc.oneof(fc.constantFrom('</script>', '<!--', '<script>', '$&', '\u2028'), fc.string({ unit: 'binary' })),
  )
  const checkProperty = async (parts: string[]) => {
    const data: any = { view: { title: parts.join('') } }
    const [, json] = /<script id="data"[^>]*>([^<]*)<\/script>\n<script>/.exec(await renderOfflinePage(data))!
    expect(JSON.parse(json!)).toEqual(data)
  }
  await fc.assert(fc.asyncProperty(texts, checkProperty), SEEDED)
})

test('content is redacted before it is truncated', () => {
  const content = new ContentFilter(true)
  expect(content.text(`${'a '.repeat(6995)}ghp_${'Z9'.repeat(20)} ${'b '.repeat(9000)}`)).not.toContain('Z9')
  expect(content.json({ password: 'hunter2' })).not.toContain('hunter2')
  expect(content.text('x '.repeat(15_000))).toContain('10000 characters cut')
})

const buildEvent = (task: string, body: object): any => ({
  agent: 'clerk',
  role: 'task',
  task,
  frame: task,
  turn: 1,
  ...body,
})

test('a reset withdraws the abandoned text of one task only', () => {
  const buildTextEvent = (task, turn, text) => buildEvent(task, { type: 'text', turn, text })
  const events = [
    buildTextEvent('a', 1, 'Kept'),
    buildTextEvent('a', 2, 'Lost'),
    buildTextEvent('b', 2, 'Other'),
    buildEvent('a', { type: 'reset', turn: 2 }),
    buildTextEvent('a', 2, 'A'),
    buildTextEvent('a', 2, 'gain'),
  ]
  expect(events.reduce(applyDraftEvent, []).map((draft) => draft.text)).toEqual(['Kept', 'Other', 'Again'])
})

test('interleaved deltas reach the terminal intact, grouped by task', () => {
  const deltas = fc.array(fc.tuple(fc.constantFrom('a', 'b'), fc.stringMatching(/^[xyz \n]{0,60}$/)))
  const checkProperty = (taskDeltas: [string, string][]) => {
    const stream = new StreamedText()
    const events = [
      ...taskDeltas.map(([task, text]) => buildEvent(task, { type: 'text', text })),
      ...['a', 'b'].map((task) => buildEvent(task, { type: 'agent_complete' })),
    ]
    const printed = { a: '', b: '' }
    let writer = ''
    for (const line of events.flatMap((event) => stream.consumeEvent(event))) {
      if (line.includes('clerk')) writer = line.at(-1)!
      else printed[writer] += line.replace(/[^xyz]/g, '')
    }
    const getLetters = (taskId) =>
      taskDeltas.flatMap(([task, text]) => (task === taskId ? text.replace(/\s/g, '') : [])).join('')
    expect(printed).toEqual({ a: getLetters('a'), b: getLetters('b') })
  }
  fc.assert(fc.property(deltas, checkProperty), SEEDED)
})
