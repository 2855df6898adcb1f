// A scripted model. Each reply is computed from the prompt and the real tool results.
import team from './team.ts'
import withScripts from './with-scripts.ts'

const tasks = [
  { title: 'Pick the news', description: 'List the changes that users will notice.', assignee: 'researcher' },
  { title: 'Announce it', description: 'Publish the announcement.', assignee: 'writer', dependsOn: ['Pick the news'] },
]

export default withScripts(team, tasks, {
  researcher({ turn, results }) {
    if (turn === 0) return { calls: [{ name: 'grep', input: { pattern: '^(Added|Fixed):' } }] }
    return results[0].match(/(Added|Fixed): .*/g)?.join('\n') ?? 'Nothing is new.'
  },
  writer({ turn, prompt, results }) {
    if (turn > 0) return results[0]
    const changes = prompt.match(/(?<=(Added|Fixed): ).*/g) ?? []
    return { calls: [{ name: 'publish', input: { text: ['A new version is out.', ...changes].join('\n- ') } }] }
  },
})
