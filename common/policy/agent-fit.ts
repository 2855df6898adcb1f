import type { AgentManifest } from '../protocol/team-manifest.ts'

const STOP_WORDS = new Set(
  'about after also been before does each from have into more must only should that their them then there these they this what when which will with your'.split(
    ' ',
  ),
)
const CJK_RUN = /[\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}\p{Script=Hangul}ー]+/gu
/** A long goal states its topic early, and matching its full text would block the workflow. */
const CHARS_COMPARED = 4000

/** Distinct lowercase words of four letters or more. CJK text has no spaces, so each pair of characters counts. */
function extractKeywords(text: string): string[] {
  const words = text.replace(CJK_RUN, ' ').match(/[\p{L}\p{N}]{4,}/gu) ?? []
  const pairs = (text.match(CJK_RUN) ?? []).flatMap((run) => {
    const chars = [...run]
    return chars.slice(1).map((char, i) => chars[i] + char)
  })
  return [...new Set([...words, ...pairs])].filter((word) => !STOP_WORDS.has(word))
}

/** Normalized text and its keywords, computed once and reused across comparisons. */
interface Words {
  text: string
  keywords: string[]
}

function tokenize(given: string): Words {
  const text = given.slice(0, CHARS_COMPARED).normalize('NFKC').toLowerCase()
  return { text, keywords: extractKeywords(text) }
}

function countKeywordMatches(a: Words, b: Words): number {
  const countMatchesIn = ({ keywords }: Words, { text }: Words): number =>
    keywords.filter((word) => text.includes(word)).length
  return countMatchesIn(a, b) + countMatchesIn(b, a)
}

/** Returns a scorer of `agents` for `work`. A match in `capabilities` outweighs all in `name` or `systemPrompt`. */
export function createFitScorer(): (agents: AgentManifest[], work: string) => number[] {
  const known = new Map<AgentManifest, { tags: Words; descriptionWords: Words }>()
  return (agents, work) => {
    const words = tokenize(work)
    return agents.map((agent) => {
      const own = known.get(agent) ?? {
        tags: tokenize(agent.capabilities?.join(' ') ?? ''),
        descriptionWords: tokenize(`${agent.name} ${agent.systemPrompt ?? ''}`),
      }
      known.set(agent, own)
      const descriptionWords = countKeywordMatches(words, own.descriptionWords)
      return countKeywordMatches(words, own.tags) + descriptionWords / (descriptionWords + 1)
    })
  }
}

/** The agent with the highest score. A tie goes to the first name in code-point order. */
export function selectTopAgent(agents: AgentManifest[], scores: number[]): AgentManifest {
  const top = Math.max(...scores)
  return agents.filter((_, i) => scores[i] === top).reduce((best, next) => (next.name < best.name ? next : best))
}

export function selectBestFit(agents: AgentManifest[], work: string): string {
  return selectTopAgent(agents, createFitScorer()(agents, work)).name
}
