import { z } from 'zod'
import type { LLMAdapter, ModelRequest } from '../../activities/models/adapter.ts'
import {
  getText,
  type JsonObject,
  type LLMMessage,
  type ModelReply,
  type ReplyBlock,
} from '../../common/conversation/messages.ts'
import type { Awaitable } from '../../common/util/async.ts'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import { isRecord } from '../../common/util/fields.ts'
import { checkShape, ignoreNullFields, partialObject } from '../../platform/check-shape.ts'

const CODE = 'SCRIPT_FAILED'

const callSchema = z.strictObject({ name: z.string(), input: z.custom<JsonObject>(isRecord, 'Expected an object') })
/** Strict, because a misspelled field would produce an empty reply, which could make a test pass incorrectly. */
const replySchema = ignoreNullFields(partialObject({ text: z.string(), calls: z.array(ignoreNullFields(callSchema)) }))

export type ScriptedReply = string | { text?: string; calls?: { name: string; input: JsonObject }[] }

export interface ScriptedRequest {
  system: string
  /** The first user message. */
  prompt: string
  /** The number of assistant messages in the conversation so far. */
  turn: number
  /** The results of the previous reply's tool calls, in call order. */
  results: string[]
  /** The complete conversation, including images, mailbox messages and later prompts. */
  messages: LLMMessage[]
  /** Whether this is the coordinator's planning request. */
  wantsPlan: boolean
}

export interface ScriptedModel extends LLMAdapter {
  readonly requests: ScriptedRequest[]
}

/**
 * A model for tests and demos: pass it as an agent's `adapter`. If `script` is an array, it is indexed by `turn`, and
 * an index out of range fails the task. If it is a function, it computes the reply from the request.
 */
export function scriptedModel(
  script: ScriptedReply[] | ((request: ScriptedRequest) => Awaitable<ScriptedReply>),
): ScriptedModel {
  const requests: ScriptedRequest[] = []
  return {
    name: 'scripted',
    requests,
    async chat(modelRequest): Promise<ModelReply> {
      const request = buildScriptedRequest(modelRequest)
      requests.push(request)
      try {
        const reply = Array.isArray(script) ? script[request.turn] : await script(request)
        if (reply === undefined) throw new Error(`it has no reply for turn ${request.turn + 1}`)
        return { content: buildContent(reply, request.turn), stop: 'end', usage: { input_tokens: 0, output_tokens: 0 } }
      } catch (error) {
        if (error instanceof FermataError) throw error
        // Non-retryable, so that a broken test fails immediately.
        throw new FermataError(CODE, `The scripted model failed: ${getErrorMessage(error)}`, { kind: 'provider' })
      }
    },
  }
}

function buildScriptedRequest({ system = '', messages, responseSchema }: ModelRequest): ScriptedRequest {
  return {
    system,
    prompt: getText(messages[0]?.content ?? []),
    turn: messages.filter((message) => message.role === 'assistant').length,
    results: messages.at(-1)?.content.flatMap((block) => (block.type === 'tool_result' ? block.content : [])) ?? [],
    messages: [...messages],
    wantsPlan: responseSchema?.name === 'plan',
  }
}

function buildContent(reply: ScriptedReply, turn: number): ReplyBlock[] {
  const given = typeof reply === 'string' ? { text: reply } : reply
  const { text, calls = [] } = checkShape(replySchema, given, CODE, 'A scripted reply')
  const uses = calls.map((call, index): ReplyBlock => ({ type: 'tool_use', id: `call_${turn}_${index}`, ...call }))
  return text ? [{ type: 'text', text }, ...uses] : uses
}
