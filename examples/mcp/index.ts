// An agent on the tools of a real MCP server. In a project of your own, first:
//   npm install @modelcontextprotocol/sdk @modelcontextprotocol/server-filesystem
import { fileURLToPath } from 'node:url'
import { connectMCPTools, Fermata } from 'fermata-agents'
import { modelOr } from '../model.ts'
import * as scripts from './scripted-replies.ts'

await using notes = await connectMCPTools({
  command: process.execPath,
  args: [fileURLToPath(import.meta.resolve('@modelcontextprotocol/server-filesystem/dist/index.js')), '.'],
  cwd: fileURLToPath(new URL('notes', import.meta.url)),
  namePrefix: 'notes',
  // Any tool that is not listed here counts as a side effect.
  readOnly: ['list_directory', 'read_text_file'],
  sessions: 'stateless',
})

const secretary = {
  name: 'secretary',
  systemPrompt: 'You answer from the notes in the directory ".".',
  // The server can write too. An agent has only the tools that it is granted.
  customTools: notes.tools.filter((tool) => tool.readOnly),
  ...modelOr(scripts.secretary),
}

await using fermata = new Fermata()
const { status, output, toolCalls } = await fermata.runAgent(secretary, 'What is still to do?')

if (status.code !== 'ok') throw new Error(status.message)
for (const { toolName, input } of toolCalls) console.log(toolName, input.path)
console.log(`\n${output}`)
