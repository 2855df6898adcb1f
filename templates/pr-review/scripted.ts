// A scripted model. It detects two bugs, and looks for them in what the real tools return.
import type { ScriptedRequest } from 'fermata-agents/testing'
import team from './team.ts'
import withScripts from './with-scripts.ts'

const BUGS: [RegExp, string][] = [
  [/<= \w+\.length/, 'Reads past the end'],
  [/catch( \(\w+\))? \{\}/, 'Swallows the error'],
]

const tasks = [
  { title: 'Correctness', description: 'Find faults in change.diff.', assignee: 'correctness' },
  { title: 'Tests', description: 'Find what change.diff leaves untested.', assignee: 'tests' },
]

const afterReadingDiff =
  (answer: (diff: string) => string) =>
  ({ turn, results }: ScriptedRequest) =>
    turn === 0 ? { calls: [{ name: 'file_read', input: { path: 'change.diff' } }] } : answer(results[0])

export default withScripts(team, tasks, {
  correctness: afterReadingDiff((diff) => {
    const findings = (diff.match(/(?<=\t\+).*/g) ?? []).flatMap((line) =>
      BUGS.filter(([pattern]) => pattern.test(line)).map(([, bug]) => `- ${bug}: ${line.trim()}`),
    )
    return findings.join('\n') || 'The script knows none of its faults.'
  }),
  tests: afterReadingDiff((diff) => {
    const files = diff.match(/(?<=\+\+\+ b\/).*/g) ?? []
    return files.some((file) => /test|spec/.test(file)) ? 'It comes with tests.' : `No test covers ${files.join(', ')}.`
  }),
})
