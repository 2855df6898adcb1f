import { scriptedModel } from 'fermata-agents/testing'

const itemsIn = (text: string): string[] => text.match(/venue|catering|band/g) ?? []

export const coordinator = scriptedModel(({ prompt }) => {
  const quotes = itemsIn(prompt).map((item) => ({ title: `Price the ${item}`, assignee: 'buyer' }))
  const sum = { title: 'Add up', assignee: 'treasurer', dependsOn: quotes.map(({ title }) => title) }
  return JSON.stringify({ tasks: [...quotes, sum] })
})

export const buyer = scriptedModel(({ turn, prompt, results }) =>
  turn === 0 ? { calls: [{ name: 'get_quote', input: { item: itemsIn(prompt)[0] } }] } : results[0],
)

export const treasurer = scriptedModel(
  ({ prompt }) => `${prompt.matchAll(/\d+(?= EUR)/g).reduce((sum, [price]) => sum + Number(price), 0)} EUR`,
)
