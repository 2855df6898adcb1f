import { existsSync, mkdirSync, readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { API_KEY, createWorkspace, useServer } from '../../support/cli'

const setUp = useServer()
const FROM_GIT = ['--package', 'git+file:///no/such/fermata.git']
const getFinding = ({ json }: any, check: string) => json.checks.find((finding) => finding.check === check)

describe('init', () => {
  test('without a terminal, only writes the files and keeps .env private', async () => {
    const { fermata, read, write, directory } = createWorkspace()
    write('My Team!/.git/HEAD', '')
    const { code, json } = await fermata('init', 'My Team!', '--package', write('own.tgz', 'bytes'))
    expect([code, json]).toMatchObject([0, { template: 'demo', provider: 'cloud', installed: false, ran: false }])
    expect(JSON.parse(read('My Team!/package.json'))).toMatchObject({
      name: 'my-team',
      dependencies: { 'fermata-agents': 'file:vendor/fermata-agents.tgz' },
    })
    expect(read('My Team!/vendor/fermata-agents.tgz')).toBe('bytes')
    expect(read('My Team!/.gitignore')).toContain('\n.env\n')
    expect(statSync(join(directory, 'My Team!/.env')).mode & 0o777).toBe(0o600)
  })

  test('on a terminal, prompts until the answer is a valid choice', async () => {
    const { terminal, read } = createWorkspace()
    const session = terminal('init', '--no-install', ...FROM_GIT)
    const answersByPrompt = { Directory: 'asked', 'Template [': 'nope', 'from 1 to 3': 'security', 'Provider [': '2' }
    for (const [prompt, answer] of Object.entries(answersByPrompt)) {
      await session.waitForOutput(prompt)
      session.type(`${answer}\r`)
    }
    expect(await session.done).toMatchObject({ code: 0, stdout: expect.stringContaining('npm install') })
    expect(read('asked/team.ts')).toContain("name: 'audit'")
    expect(read('asked/.env')).toContain('OPENAI_BASE_URL=http://localhost:11434/v1')
  })

  test.each<[string[], RegExp]>([
    [['full'], /full is not empty/],
    [['full/mine.txt'], /Cannot write full\/mine\.txt: not a directory/],
    [[], /Name the directory/],
    [['new', '--template', 'other'], /demo, pr-review, security/],
    [['new', '--package', 'gone.tgz'], /Cannot read gone\.tgz/],
    [['new', '--package', 'latest'], /\.tgz file, or a git URL/],
  ])('rejects %j and writes nothing', async (args, message) => {
    const { fermata, write, directory } = createWorkspace()
    write('full/mine.txt', 'Mine')
    const { code, json } = await fermata('init', ...args)
    expect([code, json.error.message]).toEqual([2, expect.stringMatching(message)])
    expect(readdirSync(directory, { recursive: true })).toEqual(['full', 'full/mine.txt'])
  })

  test('keeps the project and prints the next steps after a failed install', async () => {
    const { fermata, write, directory } = createWorkspace({
      npm_config_offline: 'true',
      npm_config_cache: 'empty-cache',
    })
    const { code, json } = await fermata('init', 'new', '--yes', '--package', write('broken.tgz', 'Not a tarball'))
    expect([code, json.error.message]).toEqual([1, expect.stringMatching(/npm install exited.*run there: npm install/)])
    expect(existsSync(join(directory, 'new/team.ts'))).toBe(true)
  })
})

describe('doctor', () => {
  test('creates and installs nothing in an empty directory', async () => {
    const { fermata, directory, env } = createWorkspace({ TEMPORAL_CLI: undefined, PATH: '' })
    env.XDG_CACHE_HOME = directory
    const outcome = await fermata('doctor')
    expect([outcome.code, getFinding(outcome, 'Node').state]).toEqual([0, 'ok'])
    expect(getFinding(outcome, 'Server')).toMatchObject({
      state: 'warning',
      message: expect.stringContaining('install'),
    })
    expect(readdirSync(directory)).toEqual([])
  })

  test('reports every problem at once', async () => {
    const { fermata, write } = createWorkspace({ TEMPORAL_CLI: 'no-temporal', FERMATA_MODEL: 'anthropic/m' })
    write('.env', 'OPENAI_BASE_URL=https://gateway.invalid/v1')
    const { code, json } = await fermata('doctor', '--team', write('team.yaml', 'name: a\nagents: []'))
    expect([code, json.ok]).toEqual([1, false])
    expect(json.checks.filter(({ state }) => state === 'failed').map(({ message }) => message)).toEqual(
      ['OPENAI_BASE_URL', 'ANTHROPIC_API_KEY', 'team.yaml: ', 'TEMPORAL_CLI'].map((part) =>
        expect.stringContaining(part),
      ),
    )
  })

  test('checks the server and its workers without printing a key or calling a model', async () => {
    const { fermata, start, model } = await setUp(() => 'Unused')
    const before = await fermata('doctor', '--team', 'team.json')
    expect([before.code, getFinding(before, 'Team').state, getFinding(before, 'Workers').state]).toEqual([
      0,
      'ok',
      'warning',
    ])
    expect(getFinding(before, 'Server').message).toMatch(/^Temporal \d+\.\d+.* keeps a finished run for [\d,]+ days/)
    expect(getFinding(before, 'Keys').message).toContain('OPENAI_API_KEY')
    expect([before.stdout.includes(API_KEY), model.requests]).toEqual([false, []])

    await start('worker', '--team', 'team.json').waitForOutput('Ready', 'stderr')
    expect(getFinding(await fermata('doctor'), 'Workers').state).toBe('ok')
    expect(getFinding(await fermata('doctor', '--namespace', 'none'), 'Server').state).toBe('failed')
  })
})

describe('.env', () => {
  const SPY =
    'throw new Error(JSON.stringify([process.env.SHOP_TOKEN, process.env.SHOP_URL, process.env.NODE_OPTIONS]))'
  const parseVariables = ({ json }: any) => JSON.parse(/\[.*\]/.exec(json.error.message)![0])
  const spy = ['run', '--team', 'spy.cjs', '--goal', 'Go.']

  test("supplies a run's model, key and local endpoint unless the environment sets them", async () => {
    const { fermata, write, env, model } = await setUp(() => 'Done.')
    write(
      '.env',
      `\ufeffexport OPENAI_API_KEY="sk-file"\r\nOPENAI_BASE_URL=${model.baseURL} # Local\r\nFERMATA_MODEL=a/b`,
    )
    Object.assign(env, { OPENAI_API_KEY: undefined, OPENAI_BASE_URL: undefined })
    // The policy keeps the request on this machine even if the file's endpoint were ignored.
    write('offline.json', { egressPolicy: { mode: 'offline' } })
    const args = ['--team', 'team.json', '--orchestrator', 'offline.json', '--goal', 'Go.', '--mode', 'single']
    const { code, stderr } = await fermata('run', ...args)
    expect([code, stderr]).toEqual([0, ''])
    expect(model.requests).toMatchObject([{ model: 'test', headers: { authorization: 'Bearer sk-file' } }])
  })

  test('sets only credentials unless it is passed explicitly', async () => {
    const { fermata, write, env } = createWorkspace({ NODE_OPTIONS: undefined })
    write('spy.cjs', SPY)
    write('.env', 'SHOP_TOKEN=a\nSHOP_URL=b\nNODE_OPTIONS=--no-warnings')
    const [found, named, none] = await Promise.all(
      [[], ['--dotenv', '.env'], ['--no-dotenv']].map((flags) => fermata(...spy, ...flags)),
    )
    expect([parseVariables(found), parseVariables(named), parseVariables(none)]).toEqual([
      ['a', null, null],
      ['a', 'b', '--no-warnings'],
      [null, null, null],
    ])
    expect(found!.stderr).toContain('Not loaded from .env: "NODE_OPTIONS", "SHOP_URL"')
    env.FERMATA_DOTENV = '.env'
    expect(parseVariables(await fermata(...spy))).toEqual(parseVariables(named))
  })

  test.each([
    'ANTHROPIC_BASE_URL=https://gateway.invalid',
    'TEMPORAL_ADDRESS=temporal.invalid:7233',
    'TEMPORAL_ADDRESS=localhost:1/temporal.invalid',
    'TEMPORAL_CONFIG_FILE=profile.toml',
    'TEMPORAL_CLI=./program',
    'FERMATA_DOTENV=.env',
  ])('cannot set %s unless it is passed explicitly', async (line) => {
    const [name, value] = line.split('=') as [string, string]
    const { fermata, write, env } = createWorkspace()
    env[name] = undefined
    write('.env', line)
    // This command connects to nothing, whatever is set.
    const { code, json } = await fermata('provider', 'list')
    expect([code, json.error.message]).toEqual([2, expect.stringMatching(new RegExp(`"${name}".*--dotenv`))])
    if (name !== 'FERMATA_DOTENV') expect(json.error.message).not.toContain(value)
  })

  test('is skipped if it is not a file, unless it is passed explicitly', async () => {
    const { fermata, directory } = createWorkspace()
    mkdirSync(join(directory, '.env'))
    expect((await fermata('provider', 'list')).code).toBe(0)
    expect((await fermata('provider', 'list', '--dotenv', 'gone')).json.error.message).toMatch(/Cannot read gone/)
  })
})
