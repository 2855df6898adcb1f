import { generateKeyPairSync } from 'node:crypto'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { FermataClient } from '../../../dist/client'
import {
  API_KEY,
  buildSingleRunArgs,
  buildWriteCall,
  createWorkspaceWithModel,
  ROOT,
  replyWithCalls,
  useServer,
  WRITER_TEAM,
} from '../../support/cli'

const setUp = useServer()

test('the commands that a suspended run prints take it to an export that verifies offline', async () => {
  const { fermata, shell, read, write, env, directory, model } = await createWorkspaceWithModel(
    replyWithCalls(buildWriteCall('a.txt')),
  )
  const runId = `-it's $(touch x) \u202e`
  const dataDirFlags = ['--data-dir', 'my data']
  const suspended = await fermata(...buildSingleRunArgs(runId), ...dataDirFlags)
  expect([suspended.code, suspended.json.status.code, suspended.json.runId]).toEqual([4, 'suspended', runId])
  expect(suspended.stdout + suspended.stderr).not.toContain('\u202e')
  expect(existsSync(join(directory, 'out/a.txt'))).toBe(false)

  const { approve, resume } = suspended.json.next
  expect(suspended.stderr).toContain(`  ${approve[0]}\nTo resume:\n  ${resume}\n`)
  const approved = await shell(approve[0])
  expect([approved.code, approved.json.outcome]).toEqual([0, 'queued'])
  expect(approved.stderr).toMatch(/ resume --team TEAM_FILE --data-dir 'my data'/)
  const resumed = await shell(resume)
  expect([resumed.code, resumed.json.output]).toEqual([0, 'Result: Wrote 5 bytes to a.txt.'])
  expect([read('out/a.txt'), model.requests.length]).toEqual(['Hello', 2])

  const exported = (await fermata('history', ...dataDirFlags, '--', runId)).stdout
  Object.assign(env, { OPENAI_API_KEY: undefined, FERMATA_MODEL: undefined, TEMPORAL_CLI: 'none' })
  const altered = JSON.parse(exported, (key, value) =>
    key === 'data' && typeof value === 'string' ? btoa(atob(value).replaceAll('Hello', 'Jello')) : value,
  )
  const [verified, tampered] = await Promise.all([
    fermata('verify', write('run.json', exported)),
    fermata('verify', write('altered.json', altered)),
  ])
  expect([verified.code, verified.json.failures]).toEqual([0, []])
  expect([tampered.code, tampered.json.ok]).toEqual([1, false])
})

test('a planned run can be listed, shown and exported', async () => {
  const plan = JSON.stringify({ tasks: [{ title: 'Count', description: 'To 3.', assignee: 'clerk', dependsOn: [] }] })
  const { fermata, read, write } = await setUp(({ prompt }) =>
    prompt.startsWith('Plan') ? plan : prompt.startsWith('# Task') ? '1 2 3' : 'Counted.',
  )
  const { code, json, stdout } = await fermata(
    'run',
    '--team',
    'team.json',
    '--goal',
    'First count, then report.',
    '--run-id',
    'count',
  )
  expect(code).toBe(0)
  expect(json).toMatchObject({ output: 'Counted.', taskResults: { 'task-1': { output: '1 2 3' } } })
  expect(stdout).not.toMatch(new RegExp(`"messages"|${API_KEY}`))

  const [shown, listed, saved, refused] = await Promise.all([
    fermata('show', 'count', '--include-messages'),
    fermata('runs'),
    fermata('history', 'count', '--output', 'new.json'),
    fermata('history', 'count', '--output', write('old.json', 'precious')),
  ])
  expect(shown.json.result.taskResults['task-1'].messages).toHaveLength(2)
  expect(listed.json.runs).toContainEqual(
    expect.objectContaining({ runId: 'count', team: 'desk', about: 'First count, then report.' }),
  )
  expect([saved.code, JSON.parse(read('new.json')).runId]).toEqual([0, 'count'])
  expect([refused.code, refused.json.error.kind, read('old.json')]).toEqual([2, 'io', 'precious'])
})

test('a key that the provider rejects fails the run', async () => {
  const { fermata } = await setUp(() => ({ status: 401, error: `Bad key ${API_KEY}` }))
  const { code, json, stdout, stderr } = await fermata(...buildSingleRunArgs('refused'))
  expect([code, json.success]).toEqual([1, false])
  expect(stdout + stderr).not.toContain(API_KEY)
})

test('only the first decision with the reviewed hash is accepted', async () => {
  const { fermata } = await setUp(replyWithCalls(buildWriteCall('a.txt'), buildWriteCall('b.txt')))
  const [first, second] = (await fermata(...buildSingleRunArgs('two'))).json.pendingApprovals
  const [unnamed, missingHash, stale, listed] = await Promise.all([
    fermata('approve', 'two', '--yes'),
    fermata('approve', 'two', first.id),
    fermata('approve', 'two', first.id, '--hash', second.requestHash),
    fermata('approvals', 'two'),
  ])
  expect([unnamed.code, unnamed.json.error.message]).toEqual([2, expect.stringContaining(second.id)])
  expect([missingHash.code, missingHash.json.error.message]).toEqual([2, expect.stringContaining('--hash')])
  expect([stale.code, stale.json.outcome]).toEqual([1, 'stale'])
  expect(listed.json.approvals.map(({ content }) => content.input.path)).toEqual(['a.txt', 'b.txt'])

  await fermata('reject', 'two', '--hash', first.requestHash, '--reviewer', 'audit', '--reason', 'Too early')
  const [late, remaining] = await Promise.all([
    fermata('approve', 'two', first.id, '--hash', first.requestHash),
    fermata('approve', 'two', '--yes'),
  ])
  expect([late.code, late.json.outcome, late.json.standing.reviewer.id]).toEqual([1, 'conflict', 'audit'])
  expect(remaining.json.requestId).toBe(second.id)
  const { json } = await fermata('resume', 'two', '--team', 'team.json')
  expect(json.output).toMatch(/rejected.*Too early.*Wrote 5 bytes to b\.txt/)
})

test('an edit from a file, signed with a key from a file, runs as edited', async () => {
  const { fermata, write } = await setUp(replyWithCalls(buildWriteCall('a.txt')))
  const { publicKey, privateKey } = generateKeyPairSync('ed25519')
  const reviewers = [{ id: 'finance', publicKey: publicKey.export({ type: 'spki', format: 'pem' }) }]
  write('team.json', { ...WRITER_TEAM, approvalPolicy: { reviewers } })
  write('finance.pem', privateKey.export({ type: 'pkcs8', format: 'pem' }))
  write('edit.yaml', 'input: { path: b.txt, content: Edited }')
  await fermata(...buildSingleRunArgs('signed'))
  await fermata('approve', 'signed', '--yes', '--reviewer', 'finance', '--key', 'finance.pem', '--edit', 'edit.yaml')
  const { json } = await fermata('resume', 'signed', '--team', 'team.json')
  expect(json.output).toContain('Wrote 6 bytes to b.txt')
})

test('a run cancelled at its plan gate calls no model afterwards', async () => {
  const { fermata, write, model } = await setUp(() => 'Unused')
  write('tasks.yaml', 'tasks:\n  - title: Count\n')
  const gates = ['--require-approval', 'plan', '--require-approval']
  const suspended = await fermata('task', '--file', 'tasks.yaml', '--team', 'team.json', '--run-id', 'off', ...gates)
  expect(suspended.json.pendingApprovals).toMatchObject([{ scope: 'plan' }])
  expect((await fermata('cancel', 'off')).json.outcome).toBe('queued')
  const closed = await fermata('resume', 'off', '--team', 'team.json')
  expect([closed.code, closed.json.status.code, model.requests]).toEqual([1, 'cancelled', []])
})

const TOOL = `defineTool({ name: 'own', description: '', inputSchema: z.object({}), readOnly: true,
  execute() { console.log('noise'); return 'from the module' } })`
const TEAM = `{ name: 'desk', agents: [{ name: 'clerk', cwd: 'in', toolPreset: 'readonly', customTools: [${TOOL}] }] }`
const [FERMATA, ZOD] = [join(ROOT, 'dist/index.js'), require.resolve('zod')].map((path) => JSON.stringify(path))
const IMPORTS = `import { defineTool } from ${FERMATA}\nimport { z } from ${ZOD}\n`
const REQUIRES = `const { defineTool } = require(${FERMATA})\nconst { z } = require(${ZOD})\n`

test.each([
  [
    'a.jsonc',
    '\ufeff{ // Ours\r\n"name": "desk", "agents": [{"name": "clerk", "cwd": "in", "tools": ["file_read"]},]}',
  ],
  ['a.yml', 'team:\n  name: desk\n  agents: [{name: clerk, tools: [file_read]}]\norchestrator:\n  defaultCwd: in\n'],
  ['a.toml', 'name = "desk"\n[[agents]]\nname = "clerk"\ncwd = "in"\ntoolPreset = "readonly"\n'],
  ['a.cjs', `${REQUIRES}module.exports = { team: ${TEAM} }`],
  ['a.mjs', `${IMPORTS}export const other = await 1\nexport const team = ${TEAM}`],
  ['a.ts', `${IMPORTS}const team: object = ${TEAM}\nexport default team`],
])('%s loads a team whose working directory is relative to the file', async (name, content) => {
  const calls = [
    { name: 'file_read', input: { path: 'note.txt' } },
    { name: 'own', input: {} },
  ]
  const { fermata, write } = await setUp(replyWithCalls(...calls))
  write('teams/in/note.txt', 'beside the file')
  const { json } = await fermata('run', '--team', write(`teams/${name}`, content), '--goal', 'Go.', '--mode', 'single')
  expect(json.output).toContain('beside the file')
  expect(json.output.includes('from the module')).toBe(content.includes('customTools'))
})

test("a listed provider's template runs unmodified", async () => {
  const { fermata, write } = await setUp(() => 'Ready.')
  expect((await fermata('provider', 'list')).json.providers).toContainEqual(
    expect.objectContaining({ name: 'openai', keyVariables: ['OPENAI_API_KEY'] }),
  )
  write('team.json', (await fermata('provider', 'template', 'openai')).stdout)
  expect((await fermata(...buildSingleRunArgs('template'))).json.output).toBe('Ready.')
})

test.each(['worker', 'dev'])("%s executes a backend's run until it is stopped", async (command) => {
  const { start, fermata, read, env } = await (command === 'dev' ? createWorkspaceWithModel : setUp)(
    replyWithCalls(buildWriteCall('a.txt')),
  )
  const serving = start(command, '--team', 'team.json')
  await serving.waitForOutput('\n}\n')
  const { address, taskQueue, uiUrl } = JSON.parse(serving.text.stdout)
  expect(taskQueue).toBe('fermata')
  if (command === 'dev') expect((await fetch(uiUrl)).status).toBe(200)

  const client = new FermataClient({ temporal: { address, namespace: env.TEMPORAL_NAMESPACE } })
  try {
    const { pendingApprovals } = await client.runTeam('desk', 'Write.', { mode: 'single', runId: command })
    expect((await fermata('approve', command, '--hash', pendingApprovals[0]!.requestHash)).code).toBe(0)
    expect([(await client.getRun(command).result()).success, read('out/a.txt')]).toEqual([true, 'Hello'])
  } finally {
    await client.close()
  }
  serving.child.kill('SIGTERM')
  expect((await serving.done).code).toBe(0)
  if (command === 'dev') await expect(fetch(uiUrl)).rejects.toThrow()
})
