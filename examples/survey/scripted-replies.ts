// A scripted model, used when there is no key. Each reply is computed from the prompt and the real tool results.
import { type ScriptedReply, type ScriptedRequest, scriptedModel } from 'fermata-agents/testing'

export const inUse = !process.env.FERMATA_MODEL?.trim()

const MAP = 'Map the tree'
const PLAN = 'Plan the renaming of'
const SOURCES = '*.{js,ts}'
const LIMIT = 2000

const call = (name: string, input: Record<string, string | number>) => ({ name, input })
const quotedIn = (prompt: string) => /"([\w$]+)"/.exec(prompt)?.[1]
const search = (pattern: string) => call('grep', { pattern, glob: SOURCES, maxResults: LIMIT })

function lead({ turn, prompt, results }: ScriptedRequest): ScriptedReply {
  const subjects = [MAP, `${PLAN} "${quotedIn(prompt)}"`]
  if (turn === 0) return { calls: subjects.map((subject) => call('TaskCreate', { subject })) }

  // Each reply begins with two calls on the board, and each of those returns its item.
  const items = results.slice(0, 2).map((result) => JSON.parse(result))
  if (turn === 1) {
    const owners = ['Explore', 'Plan']
    const updates = items.map(({ id }, i) => call('TaskUpdate', { id, status: 'in_progress', owner: owners[i] }))
    const children = subjects.map((prompt, i) =>
      call('Agent', { subagent_type: owners[i], description: prompt, prompt }),
    )
    return { calls: [...updates, ...children] }
  }
  const reports = results.slice(2)
  if (turn === 2)
    return { calls: items.map(({ id }, i) => call('TaskUpdate', { id, status: 'completed', output: reports[i] })) }
  return items.map(({ subject, output }) => `## ${subject}\n\n${output}`).join('\n\n')
}

function explore({ turn, results }: ScriptedRequest): ScriptedReply {
  if (turn === 0) return { calls: [call('glob', { pattern: SOURCES, maxFiles: LIMIT }), search('\\bfunction\\b')] }
  const files = results[0].split('\n').filter((line) => /\.[jt]s$/.test(line))
  const busiest = linesByFile(results[1]).slice(0, 3)
  const lines = busiest.map(([file, numbers]) => `- ${file}: ${numbers.length}`)
  return [`There are ${files.length} source files. These have the most functions:`, ...lines].join('\n')
}

function plan({ turn, prompt, results }: ScriptedRequest): ScriptedReply {
  if (turn === 0) return { calls: [search(`\\b${quotedIn(prompt)}\\b`)] }
  const steps = linesByFile(results[0]).map(([file, numbers], i) => `${i + 1}. Edit ${file} at ${numbers.join(', ')}.`)
  return steps.join('\n') || 'No source file has that name in it.'
}

/** The line numbers in grep's output, for each file. The file with the most comes first. */
function linesByFile(matches: string): [string, string[]][] {
  const files = new Map<string, string[]>()
  for (const [, file, line] of matches.matchAll(/^(.+?):(\d+):/gm)) files.getOrInsert(file, []).push(line)
  return [...files].sort(([, a], [, b]) => b.length - a.length)
}

export const model = scriptedModel((request) => {
  if (request.prompt === MAP) return explore(request)
  return request.prompt.startsWith(PLAN) ? plan(request) : lead(request)
})
