// A scripted model, used when there is no key. Each reply is computed from the prompt.
import { scriptedModel } from 'fermata-agents/testing'

export const inUse = !process.env.FERMATA_MODEL?.trim()

// TRIAGE_FAULT=1 simulates a prompt regression that misroutes refunds.
const QUEUES: Record<string, RegExp> = {
  billing: process.env.TRIAGE_FAULT ? /charge|invoice/i : /charge|invoice|refund/i,
  account: /password|sign in/i,
  bug: /crash|error/i,
}

export const triager = scriptedModel(({ prompt }) => {
  const queue = Object.keys(QUEUES).find((name) => QUEUES[name].test(prompt)) ?? 'other'
  const topic = QUEUES[queue]?.exec(prompt)?.[0].toLowerCase() ?? 'message'
  return JSON.stringify({ queue, reply: `We are looking into the ${topic}.` })
})

export const judge = scriptedModel(({ prompt }) => {
  const { input, output } = JSON.parse(/<material>(.*)<\/material>/s.exec(prompt)?.[1] ?? '')
  const topic = /into the (.+)\./.exec(output)?.[1]
  const isRelevant = input.toLowerCase().includes(topic)
  return JSON.stringify({
    reason: `The reply ${isRelevant ? 'names' : 'misses'} the subject.`,
    score: isRelevant ? 1 : 0.4,
  })
})
