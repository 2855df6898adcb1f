import { scriptedModel } from 'fermata-agents/testing'

export const engineer = scriptedModel(({ messages }) => {
  const heard = messages.map(({ content: [block] }) => (block.type === 'text' ? block.text : '')).join('\n')
  const [, table, column] = /(\w+)\((\w+)\)/.exec(heard) ?? []
  const advised = ['CONCURRENTLY', 'IF NOT EXISTS'].filter((words) => heard.includes(words))
  return ['CREATE INDEX', ...advised, `${table}_${column} ON ${table} (${column});`].join(' ')
})

const insistingOn = (words: string, harm: string) =>
  scriptedModel(({ prompt }) => {
    const accept = prompt.split('<answer>')[1].includes(words)
    return JSON.stringify({ accept, critique: accept ? `It has ${words}.` : `Without ${words}, ${harm}.` })
  })

export const dba = insistingOn('CONCURRENTLY', 'it blocks writes')
export const operator = insistingOn('IF NOT EXISTS', 'a second run fails')
