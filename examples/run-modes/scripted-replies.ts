import { scriptedModel } from 'fermata-agents/testing'

const partsIn = (text: string): string[] => text.match(/bolts|nuts|washers/g) ?? []

export const keeper = scriptedModel(({ turn, prompt, results }) =>
  turn === 0
    ? { calls: partsIn(prompt).map((part) => ({ name: 'count_stock', input: { part } })) }
    : results.join(', '),
)

export const buyer = scriptedModel(({ prompt }) => {
  const short = [...prompt.matchAll(/(\w+): (\d+)/g)].filter(([, , count]) => Number(count) < 100)
  return `Order ${short.map(([, part, count]) => `${100 - Number(count)} ${part}`).join(' and ') || 'nothing'}.`
})

export const coordinator = scriptedModel(({ wantsPlan, prompt }) => {
  if (!wantsPlan) return prompt.split('\n').at(-1) ?? ''
  const counts = partsIn(prompt).map((part) => ({ title: `Count the ${part}`, assignee: 'keeper' }))
  const order = { title: 'Say what to order', assignee: 'buyer', dependsOn: counts.map(({ title }) => title) }
  return JSON.stringify({ tasks: [...counts, order] })
})
