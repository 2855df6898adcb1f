import { scriptedModel } from 'fermata-agents/testing'

export const secretary = scriptedModel(({ turn, results }) => {
  if (turn === 0) return { calls: [{ name: 'notes_list_directory', input: { path: '.' } }] }
  if (turn === 1) {
    const paths = results[0].match(/\S+\.md/g) ?? []
    return { calls: paths.map((path) => ({ name: 'notes_read_text_file', input: { path } })) }
  }
  return results.flatMap((note) => note.match(/(?<=- \[ \] ).+/g) ?? []).join('\n')
})
