import { z } from 'zod'
import { buildCall, buildDecision, replyByTask, useEngine, waitForApprovals } from '../../support/harness'

const setUp = useEngine()
const IMAGE = { type: 'image', source: { type: 'base64', media_type: 'image/png', data: 'iVBORw0KGgo=' } } as const

describe('messages', () => {
  test('reach the model as copies, with their images and files', async () => {
    const t = await setUp(() => 'A cat.')
    const file = {
      type: 'file',
      filename: 'a.pdf',
      source: { type: 'base64', media_type: 'application/pdf', data: 'JVBERi0=' },
    }
    const messages: any = [
      { role: 'user', content: 'Hello.' },
      { role: 'assistant', content: 'Hi.' },
      { role: 'user', content: [{ ...IMAGE }, file, { type: 'text', text: 'What is it?' }] },
    ]
    const running = t.createFermata().runAgent({ name: 'a' }, messages)
    messages[2].content[0].type = 'changed'

    expect((await running).messages).toHaveLength(4)
    expect(t.model.requests[0].body.messages.at(-1).content.map(({ type }) => type)).toEqual([
      'image_url',
      'file',
      'text',
    ])
  })

  test.each([
    [[], /not empty/],
    [[{ role: 'system', content: 'x' }], /"role"/],
    [[{ role: 'assistant', content: 'x' }], /last message/],
    [
      [{ role: 'user', content: [{ type: 'image', source: { ...IMAGE.source, data: 'data:image/png;base64,AAAA' } }] }],
      /no "data:" prefix/,
    ],
    [
      [{ role: 'user', content: [{ type: 'image', source: { type: 'url', url: 'file:///etc/passwd' } }] }],
      /http or https/,
    ],
    [
      [
        { role: 'assistant', content: [{ type: 'tool_use', id: 'c1', name: 'x', input: {} }] },
        { role: 'user', content: 'x' },
      ],
      /one result for each of "c1"/,
    ],
  ])('that a provider would reject fail validation (%#)', async (messages: any, message) => {
    const t = await setUp(() => '')
    await expect(t.createFermata().runAgent({ name: 'a' }, messages)).rejects.toMatchObject({
      code: 'INVALID_MESSAGE',
      message: expect.stringMatching(message),
    })
  })
})

describe('an outputSchema', () => {
  const outputSchema = z.object({ total: z.number(), currency: z.string().default('EUR') })

  test('yields a structured result after one correction', async () => {
    const t = await setUp(({ turn }) => ['{"total": "many"}', 'It is:\n```json\n{"total": 12}\n```'][turn])
    const result = await t.createFermata().runAgent({ name: 'a', outputSchema }, 'Sum it.')
    expect(result.structured).toEqual({ total: 12, currency: 'EUR' })
    expect(t.model.requests[0].system).toContain('"total":{"type":"number"}')
    expect(t.model.requests[0].schema).toBeDefined()
    expect(t.model.requests[1].lastUser).toMatch(/expected number.*total/s)
    expect((await t.createClient().getRun(result.identity.runId).result()).agentResults.get('a')?.structured).toEqual(
      result.structured,
    )
  })

  test('fails the task without a retry after one correction', async () => {
    const t = await setUp(() => 'No idea.')
    const { fermata, team } = t.createLocalTeam({ agents: [{ name: 'a', outputSchema }] })
    expect((await fermata.runTasks(team, [{ title: 'x', maxRetries: 3 }])).errorInfo?.code).toBe(
      'STRUCTURED_OUTPUT_VALIDATION_FAILED',
    )
    expect(t.model.requests).toHaveLength(2)
  })

  test('may describe a bare value', async () => {
    const t = await setUp(() => ' false\n')
    expect((await t.createFermata().runAgent({ name: 'a', outputSchema: z.boolean() }, 'Is it?')).structured).toBe(
      false,
    )
  })
})

describe('hooks', () => {
  test('apply their changes once when the run migrates to another process', async () => {
    const t = await setUp(({ turn }) => (turn === 0 ? { calls: [buildCall('pay', 'p')] } : 'secret answer'))
    const beforeRun = jest.fn(({ prompt }) => ({ prompt: prompt.toUpperCase() }))
    const afterRun = jest.fn((result) => ({ ...result, output: result.output.replace('secret', 'public') }))
    const agent = { ...t.buildOpsTeam().agents[0], beforeRun, afterRun }
    const first = t.createFermata()
    const handle = await first.startAgent(agent, [{ role: 'user', content: [IMAGE, { type: 'text', text: 'go' }] }], {
      requireApproval: { tools: 'consequential' },
    })
    const [request] = await waitForApprovals(handle)
    await first.close()

    const second = t.createFermata()
    const runId = handle.id
    await second.getRun(runId).decide(buildDecision(request))
    const { afterRun: _, ...unguarded } = agent
    expect((await second.restore(unguarded, { runId })).status.message).toContain('No worker has the afterRun')
    await second.close()

    expect((await t.createFermata().restore(agent, { runId })).output).toBe('public answer')
    expect(t.model.requests.map(({ body }) => body.messages[1].content.map(({ type, text }) => text ?? type))).toEqual([
      ['image_url', 'GO'],
      ['image_url', 'GO'],
    ])
    expect([beforeRun.mock.calls.length, afterRun.mock.calls.length]).toEqual([1, 1])
  })

  test('determine the output or failure that dependent tasks see', async () => {
    const t = await setUp(replyByTask({}))
    const afterRun = (result) =>
      result.output.startsWith('b') ? Promise.reject(new Error('Not allowed.')) : { ...result, output: 'edited' }
    const { fermata, team } = t.createLocalTeam({ agent: { afterRun } })
    const result = await fermata.runTasks(team, [{ title: 'a' }, { title: 'b', dependsOn: ['a'] }])
    expect(t.model.requests[1].prompt).toContain('### a\n\nedited')
    expect(result.tasks[1].error).toMatchObject({ kind: 'callback', message: 'afterRun failed: Not allowed.' })
  })
})

test('a chat runs its prompts in order and omits a failed one from its history', async () => {
  const t = await setUp(({ lastUser, turn }) =>
    lastUser === 'bad' ? { status: 400 } : `${lastUser} is number ${turn + 1}`,
  )
  const chat = t.createFermata().createChat({ name: 'a' })
  const results = await Promise.all(['one', 'bad', 'two'].map((text) => chat.prompt(text)))
  expect(results.map(({ output }) => output)).toEqual(['one is number 1', '', 'two is number 2'])

  const later = t.createFermata().createChat({ name: 'a' }, { history: JSON.parse(JSON.stringify(chat.history)) })
  expect((await later.prompt('three')).output).toBe('three is number 3')
})
