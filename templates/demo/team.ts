import { mkdir, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { defineTool, type TeamConfig } from 'fermata-agents'
import { z } from 'zod'

const publish = defineTool({
  name: 'publish',
  description: 'Publishes an announcement.',
  inputSchema: z.object({ text: z.string() }),
  // The team's `requireApproval` holds each call of such a tool for a person.
  consequential: true,
  // Writing the same file again does no harm, so it may repeat after a crash.
  idempotent: true,
  async execute({ text }, { cwd }) {
    const path = join(cwd ?? '.', 'announcement.md')
    await mkdir(dirname(path), { recursive: true })
    await writeFile(path, `${text}\n`)
    return `Published to ${path}`
  },
})

export default {
  name: 'newsroom',
  requireApproval: { tools: 'consequential' },
  agents: [
    {
      name: 'researcher',
      description: 'Reads the release notes and picks what matters to users.',
      systemPrompt: 'Read the files in your working directory. List the changes that users will notice.',
      toolPreset: 'readonly',
      cwd: join(import.meta.dirname, 'input'),
    },
    {
      name: 'writer',
      description: 'Writes an announcement and publishes it.',
      systemPrompt: 'Write a short announcement and publish it once. If that is rejected, say so and stop.',
      customTools: [publish],
    },
  ],
} satisfies TeamConfig
