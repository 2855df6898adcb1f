import { scriptedModel } from 'fermata-agents/testing'

export const clerk = scriptedModel(({ turn, prompt, results }) => {
  if (turn > 0) return results[0]
  const [order, euros] = [/order (\d+)/i, /([\d.]+) EUR/].map((pattern) => Number(pattern.exec(prompt)?.[1]))
  if (!order || !euros) return 'Which order is it, and how many EUR?'
  return { calls: [{ name: 'refund', input: { order, euros } }] }
})
