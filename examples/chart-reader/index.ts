// An image goes in, and a value that matches a schema comes out.
import { readFile } from 'node:fs/promises'
import { Fermata } from 'fermata-agents'
import { z } from 'zod'
import { modelOr } from '../model.ts'
import * as scripts from './scripted-replies.ts'

const reader = {
  name: 'reader',
  systemPrompt: 'You read bar charts, from left to right.',
  // An answer that does not match is sent back to the model once, with the validation error.
  outputSchema: z.object({ values: z.array(z.number()).min(1), trend: z.enum(['rising', 'falling', 'mixed']) }),
  ...modelOr(scripts.reader),
}

const data = await readFile(new URL('chart.png', import.meta.url), 'base64')

await using fermata = new Fermata()
const { status, structured } = await fermata.runAgent(reader, [
  {
    role: 'user',
    content: [
      { type: 'image', source: { type: 'base64', media_type: 'image/png', data } },
      { type: 'text', text: 'The bottom edge is 0, and the grid lines are 10 apart. What does each bar show?' },
    ],
  },
])

// A run that fails does not throw.
if (status.code !== 'ok' || !structured) throw new Error(status.message)
console.log(`The bars show ${structured.values.join(', ')}. The trend is ${structured.trend}.`)
