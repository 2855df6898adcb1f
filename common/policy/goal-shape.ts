/** A goal of up to this many units may be simple. A unit is about one letter of English. */
const MAX_SIMPLE_UNITS = 200
/** A longer goal is never simple, regardless of how much of it is whitespace. */
const MAX_CHARS_READ = 4000

const CJK = /[\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}\p{Script=Hangul}]/u
const WORK_VERB =
  '(?:analy[sz]e|audit|build|check|compare|create|deploy|design|develop|document|draft|find|fix|implement|investigate|refactor|research|review|summari[sz]e|test|translate|write)'

const STRUCTURES: [reason: string, sign: RegExp][] = [
  ['it orders steps', /\bfirst\b.{3,}\b(?:then|next|finally)\b|\b(?:and then|after that)\b/is],
  ['it numbers steps', /\b(?:step|phase|stage)\s*\d|(?:^|\s)1[.)]\s.*\s2[.)]\s|[①-⑳].*[①-⑳]/is],
  ['it holds a list', /^\s*[-*•]\s.*\n\s*[-*•]\s|(?:、[^、。]+){4}|[；].+/m],
  [
    'it asks for collaboration',
    /\b(?:collaborat\w+|work together|review each other|coordinate (?:with|the|across|between))\b|协作|協作|分工|協力して|分担|협업|협력하/i,
  ],
  ['it asks for parallel work', /\b(?:in parallel|concurrently|side by side)\b|并行|並行|並列|병렬/i],
  [
    'it joins two pieces of work',
    new RegExp(`\\b${WORK_VERB}\\b.*(?:\\band|,|;)\\s+(?:also\\s+)?${WORK_VERB}\\b`, 'is'),
  ],
  ['it orders steps', /(?:首先|先|第一).+(?:然后|然後|接着|接著|再|其次|最后|最後|第二)/s],
  ['it orders steps', /(?:まず|最初に|はじめに).+(?:次に|それから|その後|続いて|最後に)/s],
  ['it orders steps', /(?:먼저|우선|첫째).+(?:그다음|그 다음|다음으로|그리고 나서|그런 다음|그 후|마지막으로|둘째)/s],
]

/** Returns the size of `goal` in units. A word of 4 to 32 characters counts 4, and a CJK character 2.25. */
export function measureGoal(goal: string): number {
  let units = 0
  for (const [token] of goal.matchAll(/[A-Za-z0-9]+|\S/gu)) {
    if (CJK.test(token)) units += 2.25
    else if (/^\w/.test(token)) units += token.length > 32 ? token.length : Math.min(token.length, 4)
    else units++
  }
  return units
}

/** Returns the reasons why `goal` needs a team, or an empty array for a simple goal. */
export function listTeamReasons(goal: string): string[] {
  const text = goal.trim().normalize('NFC')
  if (text.length > MAX_CHARS_READ || measureGoal(text) > MAX_SIMPLE_UNITS) return ['it is long']
  return [...new Set(STRUCTURES.flatMap(([reason, sign]) => (sign.test(text) ? reason : [])))]
}
