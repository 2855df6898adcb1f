import { buildAgentResult, buildOutcome } from '../../common/conversation/agent-result.ts'
import { addUsage, getText, type Json, NO_USAGE } from '../../common/conversation/messages.ts'
import type { Transcript } from '../../common/conversation/transcript.ts'
import type { TaskProfile } from '../../common/policy/routing.ts'
import type { ActivityExit, ParsedOutput } from '../../common/protocol/agent-activity.ts'
import type { StepOf } from '../../common/protocol/steps.ts'
import { FermataError, toErrorInfo } from '../../common/util/errors.ts'
import { truncate, truncateMiddle } from '../../common/util/text.ts'
import { toJsonValue } from '../../platform/json-value.ts'
import { maskJson, maskSecrets } from '../../platform/secrets.ts'
import { invokeHook } from '../callbacks/invoke-callback.ts'
import { profileSchema } from '../coordinator/coordinator-prompts.ts'
import { readPatch, readPlan } from '../coordinator/read-plan.ts'
import { type Schema, validate } from '../tools/schema.ts'
import type { AgentActivityContext } from './activity-context.ts'
import { extractJsonValues } from './extract-json.ts'
import { readVerdict } from './read-verdict.ts'
import { cacheResult } from './result-cache.ts'

const MAX_SUMMARY_CHARS = 32_000

/** Finalizes a reply with no tool calls as the answer. If it is invalid, the model is asked once to correct it. */
export async function acceptAnswer(activity: AgentActivityContext): Promise<ActivityExit | undefined> {
  const { input, transcript, steps, agent, driver } = activity
  let structured: Json | undefined
  try {
    if (driver.requiresText) assertNotEmpty(transcript)
    const parsedOutput = await parseRoleOutput(activity)
    if (parsedOutput) return { type: 'done', ...parsedOutput }
    structured = agent.outputSchema
      ? await readStructured(transcript.answer, agent.outputSchema)
      : driver.getStructuredOutput?.(activity)
  } catch (thrown) {
    const error = toErrorInfo(thrown, 'STRUCTURED_OUTPUT_VALIDATION_FAILED', { kind: 'validation' })
    if (transcript.corrections > 0 || input.role === 'profiler') return { type: 'failed', error }
    const text = `That reply cannot be used. ${truncate(error.message, 4000)}\nSend all of it again, corrected.`
    steps.add({ type: 'correction', text })
    return undefined
  }
  if (agent.afterRun) steps.add(await applyAfterRun(activity, structured))
  else if (structured !== undefined) steps.add({ type: 'answer', structured })
  await cacheResult(activity)
  return buildDoneExit(activity)
}

export function buildDoneExit(activity: AgentActivityContext): ActivityExit {
  const { input, transcript, driver } = activity
  const output = input.final && truncateMiddle(transcript.answer, MAX_SUMMARY_CHARS)
  return { type: 'done', output, cached: transcript.isCached, handled: driver.listHandlerResults?.(activity) }
}

/** Text from an earlier turn is not an answer. */
function assertNotEmpty(transcript: Transcript): void {
  if (/\S/.test(getText(transcript.replies.at(-1)?.content ?? []))) return
  throw new FermataError('EMPTY_REPLY', "The model's reply has no text and no tool call. It must give an answer.", {
    kind: 'provider',
  })
}

/** Parses the answer of a planner, replanner, profiler or judge for the workflow. Returns undefined for other roles. */
async function parseRoleOutput(activity: AgentActivityContext): Promise<ParsedOutput | undefined> {
  const { input, transcript, team, recorded, steps } = activity
  switch (input.role) {
    case 'planner':
      return {
        plan: readPlan(transcript.answer, recorded.team, {
          hasJudges: input.hasJudges,
          warn: (message) => steps.add({ type: 'warning', message }),
        }),
      }
    case 'replanner':
      return { patch: readPatch(transcript.answer) }
    case 'profiler':
      return { profile: (await readStructured(transcript.answer, profileSchema)) as unknown as TaskProfile }
    case 'judge':
      return { verdict: await readVerdict(transcript.answer, team.verdictSchema) }
    default:
      return undefined
  }
}

async function readStructured(reply: string, schema: Schema): Promise<Json> {
  let errorMessage: string | undefined
  for (const value of extractJsonValues(reply)) {
    const parsed = await validate(schema, value)
    if ('value' in parsed) return toJsonValue(parsed.value) ?? null
    errorMessage ??= `It does not match the schema:\n${parsed.validationError}`
  }
  throw new FermataError(
    'STRUCTURED_OUTPUT_VALIDATION_FAILED',
    errorMessage ?? 'It holds no JSON. It must be JSON that matches the schema.',
  )
}

function applyAfterRun(
  { agent, transcript, team }: AgentActivityContext,
  structured: Json | undefined,
): Promise<StepOf<'answer'>> {
  const usage = transcript.replies.reduce((sum, reply) => addUsage(sum, reply.usage), NO_USAGE)
  const result = structuredClone({ ...buildAgentResult(transcript, buildOutcome('ok'), usage), structured })
  return invokeHook(team, 'afterRun', async () => {
    const changed = (await agent.afterRun?.(result)) ?? result
    if (changed.success === false) throw new Error(changed.status?.message ?? 'it returned success: false.')
    if (typeof changed.output !== 'string') throw new Error('It must return the result, with `output` a string.')
    return {
      type: 'answer',
      output: changed.output === transcript.answer ? undefined : maskSecrets(changed.output, team.secrets),
      structured: maskJson(toJsonValue(changed.structured), team.secrets),
    }
  })
}
