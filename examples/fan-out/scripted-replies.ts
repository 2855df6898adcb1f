import { scriptedModel } from 'fermata-agents/testing'

export const sorter = scriptedModel(({ prompt }) => {
  if (/parcel|courier/.test(prompt)) return '{"topic": "delivery"}'
  return /card|invoice/.test(prompt) ? '{"topic": "billing"}' : '{"topic": "product"}'
})

export const analyst = scriptedModel(({ prompt }) => {
  const topics: string[] = prompt.match(/^\w+/gm) ?? []
  const count = (topic: string) => topics.filter((each) => each === topic).length
  const [top] = topics.toSorted((a, b) => count(b) - count(a))
  return `Fix ${top} first: it has ${count(top)} of ${topics.length} complaints.`
})
