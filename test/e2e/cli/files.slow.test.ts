import { existsSync } from 'node:fs'
import { join } from 'node:path'
import Ajv from 'ajv'
import fc from 'fast-check'
import { stringify as toToml } from 'smol-toml'
import { stringify as toYaml } from 'yaml'
import { readGate, readSetFile } from '../../../dist/cli/files/eval-files'
import { readPlanFile, readTasksFile, readTeamFile } from '../../../dist/cli/files/team-file'
import { loadSettings } from '../../../dist/worker/config/settings-file'
import { buildWriteCall, createWorkspace, ROOT, replyWithCalls, useServer, WRITER_TEAM } from '../../support/cli'

const setUp = useServer()
const FORMATS = { json: JSON.stringify, yaml: toYaml, toml: toToml }

const ajv = new Ajv({ validateFormats: false, allowUnionTypes: true })
const compileValidator = (kind: string) => ajv.compile(require(join(ROOT, `schemas/${kind}.json`)))

// Some tests run five commands in sequence.
jest.setTimeout(180_000)

/** Returns a function that writes a file into a new directory and returns its absolute path. */
function createFileWriter() {
  const { write, directory } = createWorkspace()
  return (name: string, content: string | object) => join(directory, write(name, content))
}

describe('each kind of file', () => {
  const model = { provider: 'openai', model: 'm', baseURL: 'http://127.0.0.1:9/v1' }
  const clerk = { name: 'clerk', ...model, maxTurns: 3, mcpServers: ['notes'], extraBody: { a: [{ b: 1 }] } }
  const team = { name: 'desk', agents: [clerk], mcpServers: { notes: { command: 'notes', readOnly: ['list'] } } }
  const tasks = [{ title: 'A' }, { title: 'B', dependsOn: ['A'], maxRetries: 2 }]
  const readTeamWithFile = (path: string, flag: string) =>
    readTeamFile(createFileWriter()('team.json', team), { [flag]: path })
  const threshold = { scorer: 'exact', metric: 'avg', min: 0.5 }

  // Each row has a reader, a valid file, one of its keys and a misspelling of that key.
  const KINDS: [string, (path: string) => Promise<unknown>, object, string, string][] = [
    ['team', readTeamFile, team, 'maxTurns', 'max_turns'],
    ['team', readTeamFile, team, 'readOnly', 'readonly'],
    ['team', readTeamFile, team, 'mcpServers', 'mcpServer'],
    ['team', readTeamFile, team, 'agents', 'agent'],
    ['team', readTeamFile, { team, orchestrator: { maxConcurrency: 2 } }, 'orchestrator', 'orchestator'],
    ['tasks', (path) => readTasksFile(path, {}), { team, tasks }, 'dependsOn', 'depends_on'],
    ['plan', (path) => readPlanFile(path, team), { version: 1, goal: 'Go.', tasks }, 'maxRetries', 'maxRetrys'],
    [
      'orchestrator',
      (path) => readTeamWithFile(path, 'orchestrator'),
      { maxTokenBudget: 9 },
      'maxTokenBudget',
      'maxTokensBudget',
    ],
    ['coordinator', (path) => readTeamWithFile(path, 'coordinator'), { temperature: 1 }, 'temperature', 'temprature'],
    ['settings', loadSettings, { model: 'a/b', permissions: { deny: ['Bash'] } }, 'deny', 'denny'],
    ['config', loadSettings, { agent: { max_turns: 4 }, tools: { base_tier: 'core' } }, 'max_turns', 'maxTurns'],
    ['eval-set', readSetFile, { name: 's', version: '1', cases: [{ id: 'a', input: 'b' }] }, 'input', 'inputs'],
    [
      'eval-gate',
      (path) => readGate(path, undefined),
      { schemaVersion: 1, thresholds: [threshold] },
      'metric',
      'metrc',
    ],
  ]

  test.each(KINDS)(
    '%s (%#): the reader and the published schema agree',
    async (kind, read, validContent, key, misspelt) => {
      const validate = compileValidator(kind)
      const write = createFileWriter()
      const extensions = { settings: ['json', 'yaml'], config: ['toml'] }[kind] ?? ['json', 'yaml', 'toml']
      const withSchema = { $schema: `./schemas/${kind}.json`, ...validContent }
      const bad = JSON.parse(JSON.stringify(withSchema).replace(`"${key}"`, `"${misspelt}"`))
      expect([validate(withSchema), validate.errors, validate(bad)]).toEqual([true, null, false])

      const results: unknown[] = []
      for (const extension of extensions) {
        for (const newline of ['\n', '\r\n', '\r']) {
          const text = `\ufeff${FORMATS[extension](withSchema)}`.replaceAll('\n', newline)
          const result: any = await read(write(`good.${extension}`, text))
          results.push(JSON.parse(JSON.stringify({ ...result, path: undefined, servers: result.servers?.length })))
        }
        const hint = `.*Did you mean "${key}"`
        const expectedError = new RegExp(`bad\\.${extension}: .*"${misspelt}"${hint}`)
        await expect(read(write(`bad.${extension}`, FORMATS[extension](bad)))).rejects.toThrow(expectedError)
        await expect(read(write(`blank.${extension}`, '\n'))).rejects.toThrow(`blank.${extension} is empty`)
      }
      expect(results).toEqual(results.map(() => results[0]))
    },
  )

  test('the schema accepts named executors but no functions in data files', () => {
    const validate = compileValidator('team')
    const buildTeam = (fields: object) => ({ name: 'a', agents: [{ name: 'b', ...fields }] })
    const fields = [{ shellExecutor: 'sandbox' }, { cwd: null }, { onToolCall: 'ask' }, { maxTurns: 0 }]
    expect(fields.map((each) => validate(buildTeam(each)))).toEqual([true, true, false, false])
  })

  test('an orchestrator file cannot remove a gate or send a key to another host', async () => {
    const write = createFileWriter()
    const orchestrator = { defaultApiKey: 'sk-a', defaultModel: 'm', requireApproval: { plan: true, tools: ['a'] } }
    const path = write('team.json', { team, orchestrator })
    const readMergedOptions = async (own: object) =>
      (await readTeamFile(path, { orchestrator: write('sub/o.json', own) })).orchestrator
    expect(await readMergedOptions({ dataDir: 'runs', requireApproval: { plan: false, tools: ['b'] } })).toMatchObject({
      defaultApiKey: 'sk-a',
      dataDir: join(path, '../sub/runs'),
      requireApproval: { plan: true, tools: ['a', 'b'] },
    })
    for (const hostOverrides of [
      { defaultBaseURL: model.baseURL },
      { defaultProvider: 'grok' },
      { defaultModel: 'grok/m' },
    ]) {
      expect((await readMergedOptions(hostOverrides)).defaultApiKey).toBeUndefined()
    }
    await expect(readMergedOptions({ requireApproval: { tools: 'consequential' } })).rejects.toThrow(
      /o\.json: .*both be names/,
    )
  })
})

describe('settings', () => {
  const CONFIG = `
    [model]
    default = "openai/big"
    subagent = "openai/small"
    [agent]
    max_turns = 20
    subagent_max_turns = 5
    allow_subagent_spawn = true
    [tools]
    base_tier = "core"
    extra = ["Agent", "Read"]
    [team]
    default_leader = "self"
    mailbox_enabled = false`

  test('the two files of a directory are merged unless they conflict', async () => {
    const write = createFileWriter()
    const directory = join(write('config.toml', CONFIG), '..')
    write('settings.json', '{ "model": "openai/big", /* Never. */ "permissions": { "deny": ["Bash"] }, }')
    expect(await loadSettings(directory)).toStrictEqual({
      model: 'openai/big',
      subagentModel: 'openai/small',
      maxTurns: 20,
      subagentMaxTurns: 5,
      allowSubagentSpawn: true,
      allow: ['Read', 'Write', 'Edit', 'Glob', 'Grep', 'Bash', 'Agent'],
      deny: ['Bash'],
      defaultLeader: 'self',
      mailboxEnabled: false,
    })
    write('settings.json', { agent: { maxTurns: 21 } })
    await expect(loadSettings(directory)).rejects.toThrow(/differ on "maxTurns"/)
  })

  test.each([
    ['a.toml', '[tools]\nbase_tier = "all"', /a\.toml: .*tools\.base_tier: .*expected "core"/],
    ['a.toml', 'model = "a/b"', /a\.toml: .*model: .*expected object/],
    ['a.json', '{ "agent": { "maxTurns": 1.5 } }', /a\.json: .*agent\.maxTurns: .*expected int/],
    ['a.json', '{ "permissions": { "deny": "Bash" } }', /permissions\.deny: .*expected array/],
    ['a.js', 'throw new Error("ran")', /a\.js: its name must end in/],
  ])('%s containing %j is rejected', async (name, content, message) => {
    await expect(loadSettings(createFileWriter()(name, content))).rejects.toThrow(message)
  })

  test('a missing file or an empty directory is an error instead of empty settings', async () => {
    const { directory } = createWorkspace()
    await expect(loadSettings(directory)).rejects.toThrow(/contains no settings\.json or config\.toml/)
    await expect(loadSettings(join(directory, 'settings.json'))).rejects.toThrow(/Cannot read .*no such file/)
  })

  test('both formats of any settings parse to the same value', async () => {
    const write = createFileWriter()
    const word = fc.string({ unit: 'grapheme', minLength: 1, maxLength: 8 }).filter((text) => /\S/.test(text))
    const turns = fc.integer({ min: 1 })
    const shared = fc.record(
      {
        model: word,
        maxTurns: turns,
        subagentMaxTurns: turns,
        allowSubagentSpawn: fc.boolean(),
        allow: fc.array(word),
      },
      { requiredKeys: [], noNullPrototype: true },
    )
    const property = fc.asyncProperty(shared, async (settings) => {
      const { model, allow, ...agent } = settings
      const snake = Object.entries(agent).map(([key, value]) => [key.replace(/[A-Z]/g, '_$&').toLowerCase(), value])
      const toml = toToml({ model: { default: model }, agent: Object.fromEntries(snake), tools: { extra: allow } })
      expect(await loadSettings(write('a.toml', toml))).toEqual(settings)
      expect(await loadSettings(write('a.json', { model, agent, permissions: { allow } }))).toEqual(settings)
    })
    await fc.assert(property, { seed: 7, numRuns: 50 })
  })
})

describe('the command', () => {
  const PLAN = JSON.stringify({ tasks: [{ title: 'Count', description: 'To 3.', assignee: 'clerk', dependsOn: [] }] })

  test('joins the same run whether the goal comes from a file or from standard input', async () => {
    const { start, fermata, write, model } = await setUp(() => 'Done.')
    const args = ['run', '--team', 'team.json', '--mode', 'single', '--run-id', 'goal']
    const piped = start(...args, '--goal', 'Review.', '--goal-file', '-')
    piped.child.stdin.end('café\n+1\n')
    expect((await piped.done).code).toBe(0)
    const saved = await fermata(...args, '--goal-file', write('goal.md', '\ufeffReview.\r\n\r\ncafé\r\n+1\r\n'))
    expect([saved.code, saved.json.output]).toEqual([0, 'Done.'])
    expect(model.requests.map(({ prompt }) => prompt)).toEqual([expect.stringContaining('Review.\n\ncafé\n+1')])
  })

  test('runs an edited copy of a gated plan without calling the planner', async () => {
    const { fermata, shell, read, write, model } = await setUp(({ model }) => (model === 'planner' ? PLAN : 'Counted.'))
    const planner = ['--coordinator', write('my planner.yaml', 'model: planner')]
    const plan = ['plan', '--team', 'team.json', '--goal', 'Count.', ...planner, '--run-id', '-plan']
    const suspended = await fermata(...plan, '--require-approval', 'plan')
    expect([suspended.code, suspended.json.files]).toEqual([4, {}])
    await shell(suspended.json.next.approve[0])
    const resumed = await shell(suspended.json.next.resume)
    expect([resumed.code, resumed.json.files]).toEqual([0, { plan: 'plan.json' }])
    expect(JSON.parse(read('plan.json'))).toMatchObject({ version: 1, goal: 'Count.', tasks: [{ title: 'Count' }] })

    write('plan.json', read('plan.json').replace('To 3.', 'To 5.'))
    const repeated = await fermata(...plan)
    expect([repeated.code, repeated.json.error.message]).toEqual([2, expect.stringMatching(/plan\.json: it exists/)])
    const runResult = await fermata('run', '--team', 'team.json', '--plan', 'plan.json', '--dashboard', 'run.html')
    expect([runResult.code, runResult.json.files]).toEqual([0, { dashboard: 'run.html' }])
    expect(model.requests).toMatchObject([{ model: 'planner' }, { prompt: expect.stringContaining('To 5.') }])
    expect(read('run.html')).toContain(runResult.json.runId)
  })

  test('applies settings from a flag or from the team file, also after resuming', async () => {
    const { fermata, shell, write, model, directory } = await setUp(replyWithCalls(buildWriteCall('a.txt')))
    write('config/config.toml', '[model]\ndefault = "openai/chosen"\n[tools]\nbase_tier = "core"')
    write('config/settings.json', { permissions: { deny: ['Bash', 'Edit'] } })
    const team = { ...WRITER_TEAM, agents: [{ name: 'clerk', cwd: 'out' }] }
    const run = ['run', '--goal', 'Write.', '--mode', 'single', '--team']
    const suspended = await fermata(...run, write('team.json', team), '--settings', 'config')
    await shell(suspended.json.next.approve[0])
    expect([(await shell(suspended.json.next.resume)).code, existsSync(join(directory, 'out/a.txt'))]).toEqual([
      0,
      true,
    ])
    await fermata(...run, write('sub/team.json', { team, orchestrator: { settings: '../config' } }))
    const requestSummaries = model.requests.map(({ model, tools }) => [model, [...tools].sort()])
    expect(requestSummaries).toEqual([1, 2, 3].map(() => ['chosen', ['file_read', 'file_write', 'glob', 'grep']]))
  })

  test.each<[string[], RegExp]>([
    [['--goal-file', 'blank.md'], /goal in blank\.md is empty/],
    [['--goal-file', 'wide.md'], /wide\.md is not plain text/],
    [['--goal-file', '/dev/zero'], /exceeds the limit/],
    [['--goal', '-', '--goal-file', '-'], /read once/],
    [['--goal', 'Go.', '--plan', 'plan.json'], /cannot be used with/],
    [['--plan', 'plan.json'], /^plan\.json: .*"nobody", who is not on the team/],
    [['--goal', 'Go.', '--dashboard', 'blank.md'], /Cannot write blank\.md: it exists/],
    [['--goal', 'Go.', '--dashboard', 'no/a.html'], /Cannot write no\/a\.html: no such file/],
  ])('rejects run %j before any model is called', async (args, message) => {
    const { fermata, write, model } = await setUp(() => 'Unused')
    write('blank.md', ' \n')
    write('wide.md', Buffer.from('Go.', 'utf16le'))
    write('plan.json', { version: 1, tasks: [{ title: 'A', assignee: 'nobody' }] })
    const { code, json } = await fermata('run', '--team', 'team.json', ...args)
    expect([code, json.error.message, model.requests]).toEqual([2, expect.stringMatching(message), []])
  })
})
