// A scripted model, used when there is no key. The reply is computed from the shared memory in the prompt.
import { scriptedModel } from 'fermata-agents/testing'

export const inUse = !process.env.FERMATA_MODEL?.trim()

export const reporter = scriptedModel(({ prompt }) => {
  const reviews = [...prompt.matchAll(/^- review\/(\d+): (.*)/gm)].map(([, round, how]) => `Draft ${round} ${how}.`)
  return [...reviews, `The pattern is ${/^- pattern: (.*)/m.exec(prompt)?.[1]}`].join('\n')
})
