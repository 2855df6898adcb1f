import { fork, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, realpathSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { createBackendTools } from '../../../dist/activities/agent/drivers/external/backend-tools'
import { buildPermissionInput, permissionInput } from '../../../dist/activities/agent/drivers/external/calls'
import {
  API_KEY,
  buildDecision,
  decodeExportText,
  replyByTask,
  useEngine,
  waitForApprovals,
  waitUntil,
} from '../../support/harness'

const setUp = useEngine()
const TOKEN = 'backend-"canary"\n-7d1e44'
const isAlive = (pid) => /^[^Z]/.test(spawnSync('ps', ['-o', 'state=', '-p', pid], { encoding: 'utf8' }).stdout)
const waitForExit = (...pids) => waitUntil(() => !pids.some(isAlive), 3000)
const buildTask = (assignee, description = '', overrides = {}) => ({
  title: assignee,
  assignee,
  description,
  ...overrides,
})
const getTaskResult = (run, title) => run.taskResults.get(run.tasks.find((each) => each.title === title).id)
const buildShellAgent = (script, overrides = {}): any => ({
  name: 'outside',
  backend: { kind: 'process', command: 'sh', args: ['-c', script], ...overrides },
})

describe('a process backend', () => {
  test('receives the prompt by its configured input method and returns its output', async () => {
    const t = await setUp(replyByTask({}), { modelRouting: { rules: [{ match: {}, route: { model: 'other' } }] } })
    const fermata = t.createFermata()
    const getOutput = async (agent) => (await fermata.runAgent(agent, 'héllo')).output

    expect(await getOutput({ ...buildShellAgent('cat'), systemPrompt: 'Lead.' })).toBe('Lead.\n\nhéllo')
    expect(await getOutput(buildShellAgent('cat; echo "[$0]"', { input: 'argument' }))).toBe('[héllo]\n')
    expect(await getOutput(buildShellAgent('cat; pwd -P', { input: 'none', cwd: t.directory }))).toBe(
      `${realpathSync(t.directory)}\n`,
    )
    expect(await getOutput(buildShellAgent('echo "$TOKEN $LEVEL"', { env: { TOKEN, LEVEL: '1' } }))).toBe(
      '[redacted] 1\n',
    )
    expect(t.model.requests).toEqual([])
  })

  test('fails on an error exit, excess output or non-text input', async () => {
    const t = await setUp(replyByTask({}))
    const fermata = t.createFermata()
    const getErrorInfo = async (agent, prompt: any = 'go') => (await fermata.runAgent(agent, prompt)).errorInfo

    const handle = await fermata.startAgent(
      buildShellAgent('printf "no: %s" "$TOKEN" >&2; exit 7', { env: { TOKEN } }),
      'go',
    )
    expect((await handle.result()).errorInfo?.message).toMatch(/code 7.*\nno: \[redacted\]$/)
    expect(decodeExportText(await handle.history())).not.toContain('7d1e44')
    expect(await getErrorInfo(buildShellAgent('yes'))).toMatchObject({ code: 'OUTPUT_TOO_LARGE' })
    expect(await getErrorInfo(buildShellAgent('', { command: 'no-such-program' }))).toMatchObject({
      code: 'CANNOT_START',
    })
    const denied = { ...buildShellAgent('true'), onToolCall: () => ({ action: 'deny' }) }
    expect(await getErrorInfo(denied)).toMatchObject({ code: 'BACKEND_DENIED' })

    const image = { type: 'image', source: { type: 'base64', media_type: 'image/png', data: 'AAAA' } }
    const refused = await fermata.runAgent(buildShellAgent('true'), [{ role: 'user', content: [image] }] as any)
    expect(refused).toMatchObject({ errorInfo: { code: 'INVALID_MESSAGE' }, toolCalls: [] })
  })

  test.each([
    ['is killed by a signal', buildShellAgent('kill -KILL $$')],
    ['exceeds its timeoutMs', buildShellAgent('sleep 30', { timeoutMs: 200 })],
  ])('has an unknown outcome if it %s', async (_, agent) => {
    const handle = await (await setUp(replyByTask({}))).createFermata().startAgent(agent, 'go')
    const [request] = await waitForApprovals(handle)
    expect(request.scope).toBe('uncertain_effect')
    await handle.decide(buildDecision(request, 'reject'))
    expect((await handle.result()).errorInfo?.code).toBe('OUTCOME_UNKNOWN')
  })

  test('does not mask a non-secret setting in its output', async () => {
    const agent = buildShellAgent('echo "$MODEL"', { env: { MODEL: 'claude-sonnet-5-6' } })
    expect((await (await setUp(replyByTask({}))).createFermata().runAgent(agent, 'go')).output).toBe(
      'claude-sonnet-5-6\n',
    )
  })

  test('starts with the prompt as a reviewer edited it', async () => {
    const fermata = (await setUp(replyByTask({}))).createFermata()
    const handle = await fermata.startAgent(buildShellAgent('cat'), 'first', {
      requireApproval: { tools: ['backend_start'] },
    })
    const [request] = await waitForApprovals(handle)
    await handle.decide(buildDecision(request, 'approve', { edit: { input: { prompt: 'second' } } }))
    expect(await handle.result()).toMatchObject({ success: true, output: 'second' })
  })

  test('runs tasks without a model or a planner', async () => {
    const t = await setUp(replyByTask({}))
    const fermata = t.createFermata({ defaultModel: undefined })
    const team = fermata.createTeam('outside', { agents: [buildShellAgent('echo ok')] })
    expect((await fermata.runTasks(team, [{ title: 'a' }])).success).toBe(true)
    expect((await fermata.runTeam(team, 'Plan it.', { mode: 'team' })).errorInfo?.message).toMatch(
      /Set coordinator\.model/,
    )

    const mixed = fermata.createTeam('mixed', {
      agents: [buildShellAgent('echo ok'), { name: 'writer', model: 'lent' }],
    })
    await fermata.runTeam(mixed, 'Plan it.', { mode: 'team' })
    expect(t.model.requests[0].model).toBe('lent')
  })

  test('rejects inapplicable settings', async () => {
    const fermata = (await setUp(replyByTask({}))).createFermata()
    const egressPolicy = { mode: 'offline' } as any
    const createTeamWith = (agent) => () =>
      fermata.createTeam('t', { agents: [{ ...buildShellAgent('true'), ...agent }] })
    expect(createTeamWith({ model: 'm', tools: ['grep'] })).toThrow(/"model", "tools" cannot apply/)
    expect(createTeamWith({ egressPolicy })).toThrow(/cannot be enforced/)
    expect(createTeamWith(buildShellAgent('true', { permission: 'reject' }))).toThrow(/permission/)
    expect(await fermata.runAgent(buildShellAgent('true'), 'go', { egressPolicy })).toMatchObject({
      errorInfo: { code: 'EGRESS_POLICY_UNSUPPORTED' },
      toolCalls: [],
    })
  })
})

test('declares its start and permission tools with the expected flags and timeout', () => {
  const tools = createBackendTools({ kind: 'acp', command: 'agent' }, { asksPerson: false })
  expect(tools.map(({ name, consequential, timeoutMs }) => [name, consequential, timeoutMs])).toEqual([
    ['backend_start', true, 3_600_000],
    ['backend_permission', true, 3_600_000],
    ['backend_reject', false, 3_600_000],
  ])
})

test('a permission request cannot be edited', () => {
  const input = buildPermissionInput({ title: 'Run', kind: 'execute', rawInput: 'rm -r a', optionKinds: [] }, 'ticket')
  expect(permissionInput.safeParse(input).success).toBe(true)
  expect(permissionInput.safeParse({ ...input, rawInput: 'ls' }).success).toBe(false)
})

describe('on a separate worker', () => {
  const kills: (() => Promise<unknown>)[] = []
  const killWorkers = () => Promise.all(kills.splice(0).map((kill) => kill()))
  afterEach(killWorkers)

  async function setUpFleet() {
    const t = await setUp(replyByTask({}))
    const LOG = join(t.directory, 'log')
    writeFileSync(LOG, '')
    const options = { ...t.options, temporal: t.fleet, heartbeatTimeoutMs: 3000 }

    async function startWorker() {
      const argument = JSON.stringify({ options, env: { LOG, TOKEN } })
      const env = { ...process.env, OPENAI_API_KEY: API_KEY }
      const child = fork(join(__dirname, 'worker-main.js'), [argument], { env, stdio: 'ignore' })
      const exited = once(child, 'exit')
      kills.push(() => Promise.all([child.kill('SIGKILL'), exited]))
      await Promise.race([once(child, 'message'), exited.then(() => Promise.reject(new Error('The worker exited')))])
      return child
    }
    const readLogEvents = (event): any[] =>
      (readFileSync(LOG, 'utf8').match(/.+/g) ?? []).map((line) => JSON.parse(line)).filter((e) => e.event === event)
    const client = t.createClient()
    const startTasks = (...tasks) => client.startTasks('mixed', tasks)
    return { model: t.model, worker: await startWorker(), startWorker, readLogEvents: readLogEvents, start: startTasks }
  }

  async function decide(handle, scope, decision = 'approve') {
    const request = await waitUntil(async () => (await handle.approvals()).find((each) => each.scope === scope))
    expect(await handle.decide(buildDecision(request, decision))).toEqual({ outcome: 'applied' })
    await waitUntil(async () => (await handle.approvals()).every(({ id }) => id !== request.id))
    return request
  }

  test("an ACP agent's permission request reaches a reviewer in a graph of mixed backends", async () => {
    const t = await setUpFleet()
    const handle = await t.start(
      buildTask('coder', 'delete /a\ndelete /b'),
      buildTask('shouter', '', { dependsOn: ['coder'] }),
      buildTask('writer', '', { dependsOn: ['shouter'] }),
    )
    const [request] = await waitForApprovals(handle)
    expect(request.content).toMatchObject({
      consequential: true,
      input: { title: 'Delete /a', kind: 'delete', rawInput: { path: '/a' }, locations: [{ path: '/a' }] },
    })
    expect(t.readLogEvents('allow_once')).toEqual([])
    await decide(handle, 'tool_call')
    await decide(handle, 'tool_call', 'reject')

    const run = await handle.result()
    expect(run.success).toBe(true)
    expect(getTaskResult(run, 'coder')).toMatchObject({
      output: '/a: allow_once. /b: reject_once. Done.',
      tokenUsage: { input_tokens: 130 },
    })
    expect(t.model.requests.map(({ prompt }) => prompt)).toEqual([expect.stringContaining('/B: REJECT_ONCE. DONE.')])

    const [{ text, capabilities, env, pid }, ...others] = t.readLogEvents('prompt')
    expect(others).toEqual([])
    expect(text).toMatch(/^Be careful\.\n\n/)
    expect(capabilities).toMatchObject({ fs: { readTextFile: false, writeTextFile: false }, terminal: false })
    expect(env.TOKEN).toBe(TOKEN)
    expect(JSON.stringify(env)).not.toContain(API_KEY)
    expect(isAlive(pid)).toBe(false)
    expect((await handle.verify()).failures).toEqual([])
  })

  test('a gate or a permission setting decides in place of a reviewer', async () => {
    const t = await setUpFleet()
    const failing = [
      'crash',
      'stop with refusal',
      'stop with max_tokens',
      'stop with max_turn_requests',
      'delete /always',
      'throw',
    ]
    const handle = await t.start(
      ...['gated', 'picky', 'trusted', 'barred'].map((name) => buildTask(name, 'delete /tmp\ndelete /etc')),
      ...failing.map((title) => buildTask('trusted', title, { title })),
    )
    const run = await handle.result()
    expect(['gated', 'picky', 'trusted', 'barred'].map((name) => getTaskResult(run, name).output)).toEqual([
      '/tmp: allow_once. /etc: reject_once. Done.',
      '/tmp: allow_once. /etc: reject_once. Done.',
      '/tmp: allow_once. /etc: allow_once. Done.',
      '/tmp: reject_once. /etc: reject_once. Done.',
    ])
    expect(failing.map((title) => getTaskResult(run, title).errorInfo)).toMatchObject([
      { message: expect.stringMatching(/code 3.*\nbad token \[redacted\]$/) },
      { code: 'MODEL_REFUSED' },
      { code: 'OUTPUT_TRUNCATED' },
      { code: 'MAX_TURNS_EXCEEDED' },
      { message: expect.stringContaining('just once') },
      { code: 'BACKEND_FAILED' },
    ])
  })

  test('an ACP connection that is lost after the prompt is an unknown outcome', async () => {
    const t = await setUpFleet()
    const handle = await t.start(buildTask('trusted', 'disconnect'))
    await decide(handle, 'uncertain_effect', 'reject')
    expect([(await handle.result()).errorInfo?.code, t.readLogEvents('prompt').length]).toEqual(['OUTCOME_UNKNOWN', 1])
  })

  test('the agents of a killed worker exit and need approval to restart', async () => {
    const t = await setUpFleet()
    const [again, abandoned] = [
      await t.start(buildTask('coder', 'delete /a')),
      await t.start(buildTask('coder', 'delete /b')),
    ]
    await Promise.all([waitForApprovals(again), waitForApprovals(abandoned)])
    const running = await t.start(buildTask('sleeper'))
    const { pid, child } = await waitUntil(() => t.readLogEvents('hanging')[0])
    await killWorkers()
    await waitForExit(pid, child, ...t.readLogEvents('prompt').map((entry) => entry.pid))
    await t.startWorker()

    const [first] = await Promise.all([decide(again, 'tool_call'), decide(abandoned, 'tool_call')])
    for (const handle of [abandoned, running]) {
      await decide(handle, 'uncertain_effect', 'reject')
      expect((await handle.result()).errorInfo?.code).toBe('OUTCOME_UNKNOWN')
    }
    expect([t.readLogEvents('prompt').length, t.readLogEvents('hanging').length]).toEqual([2, 1])

    await decide(again, 'uncertain_effect')
    const second = await decide(again, 'tool_call', 'reject')
    expect(second.content.input.ticket).not.toBe(first.content.input.ticket)
    expect(getTaskResult(await again.result(), 'coder').output).toBe('/a: reject_once. Done.')
    expect(t.readLogEvents('allow_once')).toEqual([])
    expect((await again.verify()).failures).toEqual([])
  })

  test("cancelling terminates only that run's process trees, within 3 s", async () => {
    const t = await setUpFleet()
    const [ended, unaffected] = [
      await t.start(buildTask('coder', 'delete /a')),
      await t.start(buildTask('coder', 'delete /b')),
    ]
    const busy = await t.start(buildTask('coder', 'hang'), buildTask('sleeper'))
    await Promise.all([
      waitForApprovals(ended),
      waitForApprovals(unaffected),
      waitUntil(() => t.readLogEvents('hanging').length === 2),
    ])
    const pids = t.readLogEvents('hanging').flatMap(({ pid, child }) => [pid, child])
    expect(pids.every(isAlive)).toBe(true)
    await busy.cancel()
    await waitForExit(...pids)
    expect((await busy.result()).status.code).toBe('cancelled')

    t.worker.send(ended.id)
    await waitForExit(t.readLogEvents('prompt').find(({ text }) => text.includes('delete /a')).pid)
    await decide(ended, 'tool_call')
    await decide(ended, 'uncertain_effect', 'reject')
    expect([(await ended.result()).errorInfo?.code, t.readLogEvents('prompt').length]).toEqual(['OUTCOME_UNKNOWN', 3])
    await decide(unaffected, 'tool_call')
    expect((await unaffected.result()).success).toBe(true)
  })
})
