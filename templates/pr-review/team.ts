// To review your own work: git diff main > input/change.diff

import { join } from 'node:path'
import type { TeamConfig } from 'fermata-agents'

// A diff can hold text that is meant to steer a model, so the reviewers can only read, and only this directory.
const reader = { toolPreset: 'readonly', cwd: join(import.meta.dirname, 'input') } as const

export default {
  name: 'review',
  agents: [
    {
      ...reader,
      name: 'correctness',
      description: 'Finds faults in a diff.',
      systemPrompt: 'Read the diff in your working directory. Report faults in the added lines, and quote each line.',
    },
    {
      ...reader,
      name: 'tests',
      description: 'Finds what a diff leaves untested.',
      systemPrompt: 'Read the diff in your working directory. Name the changed behaviour that no test in it covers.',
    },
  ],
} satisfies TeamConfig
