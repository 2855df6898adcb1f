import fc from 'fast-check'
import { readPlan } from '../../../activities/coordinator/read-plan'
import { buildGraph } from '../../../common/tasks/graph'
import { truncate, truncateMiddle } from '../../../common/util/text'

const PROPERTY_OPTIONS = { seed: 7, numRuns: 200 }
const setup: any = { strictAssignees: true, agents: [{ name: 'analyst' }, { name: 'editor' }] }
const edges = fc.array(fc.tuple(fc.nat(7), fc.nat(7)), { maxLength: 12 })

test('a graph is rejected exactly when it has a cycle', () => {
  fc.assert(
    fc.property(edges, (pairs) => {
      const listSuccessors = (from) => pairs.filter((pair) => pair[0] === from).map((pair) => pair[1])
      const reachesItself = (start) => {
        const seen = new Set(listSuccessors(start))
        for (const node of seen) for (const other of listSuccessors(node)) seen.add(other)
        return seen.has(start)
      }
      const nodes = [0, 1, 2, 3, 4, 5, 6, 7]
      const buildTaskGraph = () =>
        buildGraph(nodes.map((n) => ({ title: `T${n}`, dependsOn: listSuccessors(n).map((m) => ` t${m}`) })))
      if (nodes.some(reachesItself)) expect(buildTaskGraph).toThrow(/cycle/)
      else
        expect(buildTaskGraph().map((node) => node.dependencies.map(({ index }) => index))).toEqual(
          nodes.map((n) => [...new Set(listSuccessors(n))]),
        )
    }),
    PROPERTY_OPTIONS,
  )
})

describe('a plan', () => {
  const wrappers = [
    (json) => json,
    (json) => `\`\`\`json\n${json}\n\`\`\``,
    (json) => `Here is the plan [1] for "you":\r\n\`\`\`\r\n${json}\r\n\`\`\`\r\nUse {care}.`,
    (json) => `See [the docs] and [1, 2]. ${json} That is all :]`,
    (json) => `<think>Maybe [{"title": "wrong"}]?</think>\n${json}`,
    (json) => `Sure :-[ here it is:\n${json}`,
  ]

  test('is parsed however the model wraps it', () => {
    fc.assert(
      fc.property(
        fc.string({ unit: 'grapheme' }),
        fc.string(),
        fc.constantFrom(...wrappers),
        fc.boolean(),
        (one, two, wrap, asObject) => {
          const tasks = [
            { title: 'a', description: one, assignee: 'analyst' },
            { title: 'b', description: `${two}\n\`\`\`\n`, dependsOn: ['a'] },
          ]
          expect(readPlan(wrap(JSON.stringify(asObject ? { tasks } : tasks, null, 2)), setup)).toEqual(tasks)
        },
      ),
      PROPERTY_OPTIONS,
    )
  })

  test('may have trailing commas, single quotes and nulls', () => {
    expect(readPlan("[{'title': 'a', assignee: null,},]", setup)).toEqual([{ title: 'a' }])
  })

  test.each([
    ['No.', /holds no plan/],
    ['{"tasks": []}', /no tasks/],
    ['[{"title": "a"}, {"title": "b", "desc', /holds no plan/],
    ['[{"title": "a"}, {"title": "A "}]', /Two tasks have the title/],
    ['[{"title": "a", "tools": ["bash"]}]', /unknown field "tools"/],
  ])('%s is rejected with the cause in the error', (reply, fault) => {
    expect(() => readPlan(reply, setup)).toThrow(fault)
  })
})

test('truncating text never splits a surrogate pair', () => {
  fc.assert(
    fc.property(
      fc.string({ unit: fc.constantFrom('a', '😀'), maxLength: 60, size: 'max' }),
      fc.integer({ min: 2, max: 40 }),
      (text, max) => {
        expect(truncate(text, max).length).toBeLessThanOrEqual(max)
        expect([truncate(text, max), truncateMiddle(text, max)].map((cut: any) => cut.isWellFormed())).toEqual([
          true,
          true,
        ])
      },
    ),
    PROPERTY_OPTIONS,
  )
})
