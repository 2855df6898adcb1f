// A scripted model. It knows three patterns, and reports where the real grep tool finds them.
import type { ScriptedRequest } from 'fermata-agents/testing'
import team from './team.ts'
import withScripts from './with-scripts.ts'

const tasks = [
  { title: 'Secrets', description: 'Find secrets in the code.', assignee: 'secrets' },
  { title: 'Injection', description: 'Find input that reaches a query or a command.', assignee: 'injection' },
]

const searchFor =
  (...checks: { pattern: string; finding: string }[]) =>
  ({ turn, results }: ScriptedRequest) => {
    if (turn === 0) return { calls: checks.map(({ pattern }) => ({ name: 'grep', input: { pattern } })) }
    const findings = checks.flatMap(({ finding }, index) =>
      (results[index].match(/^[^:\n]+:\d+/gm) ?? []).map((location) => `- ${location}: ${finding}`),
    )
    return findings.join('\n') || 'The script found none of its patterns.'
  }

export default withScripts(team, tasks, {
  secrets: searchFor({ pattern: '(PASSWORD|SECRET|TOKEN) = "', finding: 'A secret is in the source.' }),
  injection: searchFor(
    { pattern: 'execute\\(f"', finding: 'Input is pasted into SQL. Use parameters.' },
    { pattern: 'os\\.system\\(', finding: 'Input reaches a shell. Pass a list of arguments.' },
  ),
})
