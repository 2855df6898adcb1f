import type { ErrorReply, Reply, ServerRequest } from '../../support/model-server'
import { FALLBACK_SUFFIX } from './fallback-scenario'
import type { Scenario } from './scenario'

const REVISION_PROMPT = 'Judges did not accept'

/** The conversation state that one model request contains. */
export interface ParsedRequest {
  /** The title of the script that the conversation follows. */
  title: string
  turn: number
  /** The number of completed turns of that script, and their results. */
  step: number
  results: string[]
  /** The ids of the mail in the request. */
  mail: string[]
  /** The answers of other conversations in the request, each with the number of the request that produced it. */
  receivedAnswers: Map<string, number | undefined>
}

const getText = ({ content }) => (Array.isArray(content) ? content.map(({ text }) => text).join('') : (content ?? ''))

export function parseAnswers(text: string): ParsedRequest['receivedAnswers'] {
  return new Map(
    [...text.matchAll(/(?<=^|\s)(\S+) answered(?: #(\d+))?/g)].map(([, title, n]) => [title, n && Number(n)]),
  ) as any
}

export function readRequest({ body: { messages }, prompt, system, turn }: ServerRequest): ParsedRequest {
  const revisedAt = messages.findIndex(
    (message) => message.role === 'user' && getText(message).includes(REVISION_PROMPT),
  )
  const own = messages.slice(revisedAt + 1)
  const receivedText = messages
    .filter(({ role }) => role !== 'assistant')
    .map(getText)
    .join('\n')
  const judged = /<answer>\n(\S+) answered/.exec(prompt)?.[1]
  const task = /^# Task: (.*)/.exec(prompt)?.[1] + (system === 'backup' ? FALLBACK_SUFFIX : '')
  return {
    title: judged ? `${judged}+${system}` : revisedAt < 0 ? task : `${task}+again`,
    turn,
    step: own.filter(({ tool_calls }) => tool_calls).length,
    results: own
      .filter(({ role }) => role === 'tool')
      .map((message) => (getText(message).length < 100_000 ? getText(message) : '')),
    mail: [...receivedText.matchAll(/^mail:(\S+)/gm)].map(([, id]) => id),
    receivedAnswers: parseAnswers(receivedText),
  }
}

/** An answer includes its request number, which later identifies the attempt that the run kept. */
export function buildReply(
  { title, step, results }: ParsedRequest,
  number: number,
  { turns }: Scenario,
): Reply | ErrorReply {
  const getItemId = (subject) => JSON.parse(results.find((result) => result.includes(`"subject":"${subject}"`))!).id
  const calls = turns.get(title)![step]?.map(({ name, input }) => ({
    name,
    input: name === 'TaskUpdate' ? { ...input, id: getItemId(input.output) } : input,
  }))
  if (calls) return { calls }
  if (turns.has(title + FALLBACK_SUFFIX)) return { status: 400, error: 'The scenario fails this agent.' }
  const answer = `${title} answered #${number}`
  return {
    text: title.endsWith('-judge') ? JSON.stringify({ accept: title.includes('+again+'), critique: answer }) : answer,
  }
}
