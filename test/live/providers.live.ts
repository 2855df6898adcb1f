import { getText } from '../../common/conversation/messages'
import { appendReply, buildUserMessage, createModelCaller, getFailure, LOOKUP } from '../unit/activities/models/support'

const models = process.env.FERMATA_LIVE_MODELS?.split(',').filter(Boolean) ?? []
if (models.length === 0) throw new Error('Set FERMATA_LIVE_MODELS=provider/model,... These tests spend tokens.')

describe.each(models)('%s', (model) => {
  const env = process.env as Record<string, string>
  const callModel = createModelCaller({ model }, env)

  test('streams an answer and reports its usage', async () => {
    let streamed = ''
    const reply = await callModel(
      { messages: [buildUserMessage('Reply with the one word: pong')] },
      { onDelta: ({ type, text }) => (streamed += type === 'text' ? text : '') },
    )
    expect(getText(reply.content)).toMatch(/pong/i)
    expect(streamed).toBe(getText(reply.content))
    expect(reply.usage.estimated).toBeUndefined()
  })

  test.each([undefined, { enabled: true }])('calls a tool and uses its result, with thinking %j', async (thinking) => {
    const messages = [buildUserMessage('Look up "fermata" with the tool, then repeat what the tool said.')]
    const request = { tools: [LOOKUP], sampling: { thinking } }
    const reply = await callModel({ ...request, messages })
    expect(reply.content).toContainEqual(expect.objectContaining({ name: 'lookup', input: { word: 'fermata' } }))
    expect(getText((await callModel({ ...request, messages: appendReply(reply, messages) })).content)).toMatch(/found/i)
  })

  test('follows a response schema', async () => {
    const schema = { type: 'object', properties: { sum: { type: 'integer' } }, required: ['sum'] }
    const messages = [buildUserMessage('What is 2 + 3? Reply only with JSON such as {"sum": 0}.')]
    const reply = await callModel({ messages, responseSchema: { name: 'sum', schema } })
    expect(JSON.parse(getText(reply.content))).toEqual({ sum: 5 })
  })

  test('reports a truncated reply', async () => {
    const reply = await callModel({ messages: [buildUserMessage('Count from 1 to 500.')], sampling: { maxTokens: 32 } })
    expect(reply.stop).toBe('max_tokens')
  })

  test('does not retry an invalid key', async () => {
    const failure = await getFailure(createModelCaller({ model, apiKey: 'not-a-real-key' }, env)())
    expect(failure).toMatchObject({ code: 'AUTHENTICATION_FAILED', retryable: false })
  })
})
