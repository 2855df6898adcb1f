// Lets the examples run with no key. In a project of your own, name a model and leave this out.
import type { LLMAdapter } from 'fermata-agents'

const isScripted = !process.env.FERMATA_MODEL?.trim()
if (isScripted) console.error('No FERMATA_MODEL is set, so the replies are scripted. All else is real.\n')

/** An agent's model settings: this script, or none, so that FERMATA_MODEL applies. */
export const modelOr = (script: LLMAdapter) => (isScripted ? { adapter: script } : {})
