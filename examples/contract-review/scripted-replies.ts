import { scriptedModel } from 'fermata-agents/testing'

export const reader = scriptedModel(({ prompt }) => {
  const clauses = [...prompt.matchAll(/^\d+\. (?<heading>[^.]+)\. (?<text>.+)/gm)].map(({ groups }) => groups)
  return JSON.stringify({ clauses })
})

const listing = (pattern: RegExp) =>
  scriptedModel(({ prompt }) => {
    const { clauses }: { clauses: { heading: string; text: string }[] } = JSON.parse(prompt.split('\n').at(-1) ?? '')
    const found = clauses.filter(({ text }) => pattern.test(text))
    return found.map(({ heading, text }) => `- ${heading}: ${text.match(pattern)?.[0]}`).join('\n') || 'None.'
  })

export const counsel = listing(/unlimited|renews automatically/)
export const diarist = listing(/\d+ (days|months)/)

export const writer = scriptedModel(({ prompt }) => {
  const findings = prompt.slice(prompt.indexOf('### ')).replace(/### (.*)\n/g, '$1')
  return `${findings.startsWith('Risks\nNone.') ? 'Sign it.' : 'Do not sign yet.'}\n\n${findings}`
})
