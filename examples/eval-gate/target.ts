// The agent under test and its scorers, for `fermata eval run --target`.
import { Fermata, type LLMAdapter } from 'fermata-agents'
import {
  createAnswerRelevancyScorer,
  defineScorer,
  structuredOutputComplianceScorer,
  targetFromAgent,
} from 'fermata-agents/eval'
import { z } from 'zod'
import * as scripts from './scripted-replies.ts'

/** With FERMATA_MODEL set, an agent needs no model settings of its own. */
const modelOf = (adapter: LLMAdapter) => (scripts.inUse ? { adapter } : {})

const triageSchema = z.object({ queue: z.enum(['billing', 'account', 'bug', 'other']), reply: z.string() })

const triager = {
  name: 'triager',
  systemPrompt: 'Send each support ticket to a queue, and write a first reply of one sentence.',
  outputSchema: triageSchema,
  ...modelOf(scripts.triager),
}

const rightQueue = defineScorer({
  name: 'right_queue',
  version: '1',
  score({ result, evalCase }) {
    const queue = triageSchema.safeParse(result?.agentResults.get('triager')?.structured).data?.queue
    const pass = queue === (evalCase.expected as { queue: string }).queue
    return { score: Number(pass), pass, reason: `It chose ${queue}.` }
  },
})

export default {
  target: targetFromAgent(new Fermata(), triager),
  scorers: [
    rightQueue,
    structuredOutputComplianceScorer(),
    createAnswerRelevancyScorer({ judges: [{ name: 'judge', ...modelOf(scripts.judge) }] }),
  ],
}
