import { once } from 'node:events'
import { readdirSync } from 'node:fs'
import { type AddressInfo, createServer } from 'node:net'
import { API_KEY, createWorkspace, createWorkspaceWithModel, MAIN, WRITER_TEAM } from '../../support/cli'

function expectError({ code, json, stderr }: any, kind: string, message: RegExp): void {
  expect({ code, error: json.error }).toMatchObject({
    code: 2,
    error: { kind, message: expect.stringMatching(message) },
  })
  expect(stderr).toMatch(/^Error: /)
  expect(stderr).not.toMatch(/^\s+at /m)
  expect(stderr).not.toContain(API_KEY)
}

const agents = [{ name: 'clerk' }]

test.each<[string, string | object, RegExp]>([
  ['a.json', `{\n  "apiKey": "${API_KEY}"\n  "agents": []\n}`, /^a\.json: .*line 3, column 3: comma expected/],
  ['twice.json', '{"name": "a", "name": "b"}', /"name" appears twice/],
  ['a.yaml', `name: a\napiKey: ${API_KEY}: x\n`, /^a\.yaml: .*YAML at line 2/],
  ['a.toml', `name = "a"\napiKey = ${API_KEY}\n`, /^a\.toml: .*TOML at line 2/],
  ['a.mjs', 'throw new Error("no database")', /^a\.mjs: .*no database/],
  ['a.ini', 'name = a', /^a\.ini: .*\.yaml/],
  ['latin.yaml', Buffer.from('name: café', 'latin1'), /latin\.yaml is not UTF-8/],
  ['field.json', { name: 'a', agents: [{ name: 'b', maxTurns: 'ten' }] }, /^field\.json: .*agents\[0\]\.maxTurns/],
  ['section.json', { team: { name: 'a', agents }, orchestator: {} }, /^section\.json: .*"orchestator"/],
])(
  'the invalid team file %s is named in an error before a data directory is created',
  async (name, content, message) => {
    const { fermata, write, directory } = await createWorkspaceWithModel(() => 'Unused')
    expectError(await fermata('run', '--team', write(name, content), '--goal', 'Go.'), 'validation', message)
    expect(readdirSync(directory)).not.toContain('.fermata')
  },
)

test('the error for a missing API key names the key and the agent', async () => {
  const { fermata, write } = createWorkspace()
  write('team.json', { name: 'a', agents: [{ name: 'b', model: 'anthropic/m' }] })
  // A worker with no run could not call the provider even if this check were removed.
  expectError(await fermata('worker', '--team', 'team.json'), 'validation', /^team\.json: .*"b".*ANTHROPIC_API_KEY/)
})

test('the error for an unknown dependency names the task file', async () => {
  const { fermata, write } = await createWorkspaceWithModel(() => 'Unused')
  write('tasks.json', { team: WRITER_TEAM, tasks: [{ title: 'A', dependsOn: ['B'] }] })
  expectError(await fermata('task', '--file', 'tasks.json'), 'validation', /^tasks\.json: Task "A" depends on "B"/)
})

test("a worker does not apply one file's orchestrator to another file's team", async () => {
  const { fermata, write } = await createWorkspaceWithModel(() => 'Unused')
  write('other.json', { team: { name: 'other', agents }, orchestrator: { defaultToolPreset: 'readwrite' } })
  expectError(await fermata('worker', '--team', 'team.json', 'other.json'), 'usage', /"defaultToolPreset"/)
})

test.each<[string[], string, RegExp]>([
  [['run', '--team', 'team.json'], 'usage', /--goal/],
  [['run', '--team', 'team.json', '--goal', 'Go.', '--mode=both'], 'usage', /team, single/],
  [['task', '--file', 'a.json', '--require-approval', 'consequential,pay'], 'usage', /not both/],
  [['approve', 'a', '--hash', ''], 'usage', /--hash.*blank/],
  [['aprove'], 'usage', /Did you mean approve/],
  [['provider', 'template', 'constructor'], 'usage', /"anthropic"/],
  [['run', '--team', 'gone.json', '--goal', 'Go.'], 'io', /Cannot read gone\.json: no such file/],
  [['verify', 'gone.json'], 'io', /Cannot read gone\.json/],
])('%j prints one error message', async (args, kind, message) => {
  expectError(await createWorkspace().fermata(...args), kind, message)
})

test('the error for an unreachable server names its address', async () => {
  const server = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`
  const outcome = await createWorkspace().fermata('runs', '--address', address)
  server.close()
  expectError(outcome, 'io', new RegExp(`is unreachable at ${address}`))
})

test('read-only commands create no data directory', async () => {
  const { fermata, directory } = createWorkspace()
  const [runs, show] = await Promise.all([fermata('runs'), fermata('show', 'a')])
  expect([runs.code, runs.json]).toEqual([0, { runs: [] }])
  expectError(show, 'validation', /no runs in .*--data-dir/)
  expect(readdirSync(directory)).toEqual([])
})

test('help loads neither the engine nor its libraries', async () => {
  const { spawn, write } = createWorkspace()
  write('spy.js', `require('node:module').registerHooks({ load: (url, _, next) => (console.error(url), next(url)) })`)
  const { code, stdout, stderr } = await spawn([process.execPath, '-r', './spy.js', MAIN, '--help']).done
  expect([code, stdout]).toEqual([0, expect.stringContaining('approve [options] <run> [request]')])
  expect(stderr).toContain('commander')
  expect(stderr).not.toMatch(/@temporalio|zod|yaml|jiti|dist\/(worker|client|activities)/)
})
