import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { stripVTControlCharacters } from 'node:util'
import {
  buildSingleRunArgs,
  buildWriteCall,
  COLUMNS,
  createWorkspace,
  ROOT,
  replyWithCalls,
  useServer,
} from '../../support/cli'

const setUp = useServer()
const PROMPT = '[l]ater: '
const EXAMPLE = [process.execPath, join(ROOT, 'examples/invoices')]

test('an approval prompt shows the full escaped content and ignores earlier keystrokes', async () => {
  const forged = 'Hash: forged'
  const content = `\x1b[2J\x1b]0;title\x07\x9b1m\u202e\r${forged}\n${forged}\n${'long '.repeat(400)}${forged} THE END`
  const { terminal, read } = await setUp(({ turn }) =>
    turn === 0 ? { calls: [buildWriteCall('a.txt', content), buildWriteCall('b.txt')] } : `\x1b[2J\u202e\n${forged}`,
  )
  const run = terminal(...buildSingleRunArgs('whole'))
  run.type('n\r')
  await run.waitForOutput('END')
  await run.waitForOutput(PROMPT)
  run.type('y\r')
  await run.waitForOutput('b.txt')
  await run.waitForOutput(PROMPT)
  run.type('n\r')
  await run.waitForOutput('Reason (optional): ')
  run.type('One is enough\r')

  const { code, stdout } = await run.done
  expect([code, read('out/a.txt')]).toEqual([0, content])
  expect(() => read('out/b.txt')).toThrow('ENOENT')
  expect(stdout).toMatch(/rejected by .*: One is enough.*Finished\./s)
  for (const raw of ['\x1b[2J', '\x1b]', '\x07', '\x9b', '\u202e']) expect(stdout).not.toContain(raw)
  const lines = stripVTControlCharacters(stdout).split(/[\r\n]+/)
  expect(lines.filter((line) => line.includes('forged') && !/^[│┆] /.test(line))).toEqual([])
  expect(lines.filter((line) => line.length > COLUMNS)).toEqual([])
})

test('an approval prompt closes when another reviewer decides first', async () => {
  const { terminal, fermata, read } = await setUp(replyWithCalls(buildWriteCall('a.txt')))
  const run = terminal(...buildSingleRunArgs('raced'))
  await run.waitForOutput(PROMPT)
  await fermata('approve', 'raced', '--yes', '--reviewer', 'night-shift')
  const { code, stdout } = await run.done
  expect([code, read('out/a.txt')]).toEqual([0, 'Hello'])
  expect(stdout).toMatch(/resolved elsewhere.*approved by night-shift/s)
})

test('a deferred request is shown again before it is confirmed', async () => {
  const { terminal, fermata } = await setUp(replyWithCalls(buildWriteCall('a.txt')))
  const run = terminal(...buildSingleRunArgs('later'))
  await run.waitForOutput(PROMPT)
  run.type('l\r')
  expect((await run.done).code).toBe(4)

  for (const [answer, code] of [['n', 1] as const, ['y', 0] as const]) {
    const approve = terminal('approve', 'later')
    await approve.waitForOutput('content: Hello')
    await approve.waitForOutput('[n]o: ')
    approve.type(`${answer}\r`)
    expect((await approve.done).code).toBe(code)
  }
  expect((await fermata('resume', 'later', '--team', 'team.json')).json.output).toContain('Wrote')
})

test('Ctrl-C during a model call or a prompt leaves a run that the printed command resumes', async () => {
  let onCall: () => void
  const called = new Promise<void>((resolve) => (onCall = resolve))
  const { terminal, spawnOnTerminal, model, read } = await setUp((request) => {
    onCall()
    return model.requests.length === 1 ? { fault: 'stall' } : replyWithCalls(buildWriteCall('a.txt'))(request)
  })
  async function interrupt(run: ReturnType<typeof terminal>) {
    run.type('\x03')
    const { code, stdout } = await run.done
    expect(code).toBe(130)
    const resumed = spawnOnTerminal(['sh', '-c', `exec ${/To resume:\s+(.*)/.exec(stdout)![1]}`])
    await resumed.waitForOutput(PROMPT)
    return resumed
  }
  const first = terminal(...buildSingleRunArgs('stopped'))
  await called
  const last = await interrupt(await interrupt(first))
  last.type('yes\r')
  expect([(await last.done).code, read('out/a.txt'), model.requests.length]).toEqual([0, 'Hello', 3])
})

test('the invoices example prompts for approval before it writes', async () => {
  const { spawnOnTerminal, read, directory } = createWorkspace()
  const run = spawnOnTerminal(EXAMPLE)
  for (const text of ['scripted', '/namespaces/default/workflows/run-', '✓ Find the overdue', '530.00 EUR', PROMPT]) {
    await run.waitForOutput(text)
  }
  expect(existsSync(join(directory, '.agent-workspace/reminders'))).toBe(false)
  run.type('y\r')
  expect((await run.done).code).toBe(0)
  expect(read('.agent-workspace/reminders/INV-1003.txt')).toContain('530.00 EUR')
})

test('the invoices example never approves for a real model', async () => {
  const plan = { tasks: [{ title: 'Remind', description: 'Now.', assignee: 'writer', dependsOn: [] }] }
  const call = { name: 'write_reminders', input: { reminders: [{ invoice: 'A', to: 'a@a.example', text: 'Pay.' }] } }
  const { spawn, directory } = await setUp(({ tools }) => (tools.length > 0 ? { calls: [call] } : JSON.stringify(plan)))
  const { code, stderr } = await spawn(EXAMPLE).done
  expect([code, stderr]).toEqual([4, expect.stringMatching(/ approve run-.* --hash .* resume run-/s)])
  expect(stderr).not.toContain('scripted')
  expect(existsSync(join(directory, '.agent-workspace/reminders'))).toBe(false)
})
