import { FORMAT_VERSION, hasRule, type Versioned } from '../protocol/format.ts'
import { either, type Fields, isRecord, oneOf, text, textList, wholeNumber } from '../util/fields.ts'

/** How an answer is judged. In a stored run every judge is a name; `Fermata` also takes an agent's config. */
export interface Judging<Member = string> {
  /** In a task, they default to the run's `verifyJudges`. */
  judges?: Member[]
  /** `refute`, the default, instructs every judge to refute the answer. `lens` assigns each judge a criterion. */
  mode?: 'refute' | 'lens'
  /** How many judges must accept. Default: more than half of them. */
  quorum?: number
  /** Default 2. */
  maxRounds?: number
  /** With no quorum: `revise`, the default, sends the critiques back while rounds remain. `keep` accepts anyway. */
  onDissent?: 'revise' | 'reject' | 'keep'
  /** Replaces the judges' instruction: one for all, or one for each name. */
  judgePrompt?: string | Record<string, string>
}

export interface JudgeVerdict {
  accept: boolean
  critique: string
}

export interface Judgement {
  verdict: 'accepted' | 'rejected'
  /** The critiques of every round, each after its judge's name. */
  dissent: string[]
  rounds: number
}

export const MAX_JUDGES = 50

export const VERIFY_FIELDS: Fields<Judging> = {
  judges: textList,
  mode: oneOf('refute', 'lens'),
  quorum: wholeNumber(0, 1000),
  maxRounds: wholeNumber(1, 100),
  onDissent: oneOf('revise', 'reject', 'keep'),
  judgePrompt: either(text(), {
    accepts: (value) => isRecord(value) && Object.values(value).every(text().accepts),
    expected: "such strings by judge's name",
    schema: { type: 'object', additionalProperties: { type: 'string' } },
  }),
}

const PERSPECTIVES = ['correctness', 'completeness', 'edge cases', 'clarity', 'assumptions', 'evidence']

export function getJudgeInstruction({ judgePrompt, mode }: Judging, judge: string, judgeIndex: number): string {
  const own = isRecord(judgePrompt) ? Object.entries(judgePrompt).find(([name]) => name === judge)?.[1] : judgePrompt
  if (own) return own
  return mode === 'lens'
    ? `Judge the answer below for ${PERSPECTIVES[judgeIndex % PERSPECTIVES.length]} only. Accept it if it holds up in that respect.`
    : 'Be a sceptic, and try to refute the answer below. Accept it only if you find no real fault.'
}

/** Returns the outcome of a round in which `accepts` of `judges` accepted. */
export function decideRoundOutcome(
  { quorum, maxRounds = 2, onDissent = 'revise' }: Judging,
  { round, accepts, judges }: { round: number; accepts: number; judges: number },
  format: Versioned = { formatVersion: FORMAT_VERSION },
): Judgement['verdict'] | 'revise' {
  const majority = hasRule(format, 'strictJudging') ? Math.floor(judges / 2) + 1 : Math.ceil(judges / 2)
  const needed = Math.min(Math.max(quorum ?? majority, 1), judges)
  if (accepts >= needed || onDissent === 'keep') return 'accepted'
  return onDissent === 'revise' && round < maxRounds ? 'revise' : 'rejected'
}
