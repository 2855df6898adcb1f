// A task's description tells the scripted model what to do, so the model keeps no state between requests.
const SCRIPT = /script(\{.*?\})/
const ANSWERED_TASK = /(?<=answer\()[^;]+/g

export interface Script {
  title: string
  tool?: string
  turns: number
  chars: number
  delayMs: number
}

export function formatScript(script: Script): string {
  return `Follow script${JSON.stringify(script)}`
}

export function parseScript(prompt: string): Script {
  const match = SCRIPT.exec(prompt)
  if (!match) throw new Error(`The prompt contains no script: ${prompt.slice(0, 200)}`)
  return JSON.parse(match[1])
}

/** The answer encodes the model's input, so an engine that drops a result or a dependency gets a different answer. */
export function formatAnswer(title: string, resultChars: number, dependencies: string[]): string {
  return `answer(${title}; saw ${resultChars} characters of results; after ${dependencies.toSorted().join(' ')})`
}

export function listAnsweredTasks(prompt: string): string[] {
  return [...new Set(prompt.match(ANSWERED_TASK))]
}
