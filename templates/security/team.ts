// To audit your own code, copy it into input/. Whatever the agents read there is sent to the model.

import { join } from 'node:path'
import type { TeamConfig } from 'fermata-agents'

// Source can hold text that is meant to steer a model, so the auditors can only read, and only this directory.
const reader = { toolPreset: 'readonly', cwd: join(import.meta.dirname, 'input'), maxTurns: 30 } as const

export default {
  name: 'audit',
  agents: [
    {
      ...reader,
      name: 'secrets',
      description: 'Finds passwords, keys and tokens in source code.',
      systemPrompt: 'Search your working directory for secrets in code. Give the file and line, and never the secret.',
    },
    {
      ...reader,
      name: 'injection',
      description: 'Finds input that reaches a query or a command.',
      systemPrompt:
        'Search your working directory for input that reaches SQL or a shell. Give the file, line and a fix.',
    },
  ],
} satisfies TeamConfig
