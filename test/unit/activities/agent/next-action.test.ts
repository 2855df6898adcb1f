import { getNextAction } from '../../../../dist/activities/agent/agent-loop'
import { buildTranscript } from '../../../../dist/common/conversation/transcript'

const PROMPT = { type: 'prompt', parts: ['Go.'] }
const TEXT = { type: 'text', text: 'Done.' }
const CALL = { type: 'tool_use', id: 'call', name: 'read', input: {} }
const RESULT = { type: 'result', call: 0, output: '' }
const buildReply = (block, stop = 'end') => ({ type: 'reply', content: [block], stop })

test.each([
  ['a prompt', [], { type: 'request_reply' }],
  ['a call', [buildReply(CALL)], { type: 'run_calls' }],
  ['an intent without a result', [buildReply(CALL), { type: 'intent', call: 0 }], { type: 'run_calls' }],
  ['a result', [buildReply(CALL), RESULT], { type: 'request_reply' }],
  ['text', [buildReply(TEXT)], { type: 'accept_answer' }],
  ['a correction', [buildReply(TEXT), { type: 'correction', text: 'Again.' }], { type: 'request_reply' }],
  ['an accepted answer', [buildReply(TEXT), { type: 'answer' }], { type: 'return_answer' }],
  ['a refusal', [buildReply(TEXT, 'refusal')], { code: 'MODEL_REFUSED' }],
  ['truncated text', [buildReply(TEXT, 'max_tokens')], { code: 'OUTPUT_TRUNCATED' }],
  ['a call in the last turn', [buildReply(CALL), RESULT, buildReply(CALL)], { code: 'MAX_TURNS_EXCEEDED' }],
])('the action after %s', (_name, steps, expected) => {
  const transcript = buildTranscript([PROMPT, ...steps] as any)
  expect(getNextAction(transcript, { name: 'a', maxTurns: 2 })).toMatchObject(expected)
})
