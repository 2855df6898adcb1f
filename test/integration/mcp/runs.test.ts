// biome-ignore-all lint/suspicious/noTemplateCurlyInString: team files refer to variables in this form

import { withConnectedTeams } from '../../../cli/files/connect-teams'
import { readTasksFile, readTeamFile } from '../../../cli/files/team-file'
import { verifyRun } from '../../../dist'
import { buildSingleRunArgs, createWorkspace, createWorkspaceWithModel, replyWithCalls } from '../../support/cli'
import {
  buildDecision,
  collect,
  decodeExportText,
  replyByTask,
  useEngine,
  waitForApprovals,
} from '../../support/harness'
import { CANARY, connect, createStdioNotebook, startHttpNotebook } from '../../support/mcp/servers'
import { TEMPORAL_VARIABLES } from '../../support/shared-server'

const setUp = useEngine()
const MODEL = { provider: 'openai', model: 'test', apiKey: 'unused' }

test('a gated call leaves a history with no secret that replays without the server', async () => {
  const server = await startHttpNotebook()
  const { tools, disconnect } = await connect({ ...server.options, readOnly: ['get'] })
  const script = replyByTask({ a: [[{ name: 'set', input: { value: 'one' } }], [{ name: 'get', input: {} }]] })
  const t = await setUp((request) => {
    if (request.turn === 1) server.refuseWith = 401
    return script(request)
  })
  const fermata = t.createFermata()
  const team = fermata.createTeam('ops', { agents: [{ name: 'clerk', customTools: tools }] })
  const handle = await fermata.startTasks(team, [{ title: 'a' }], { requireApproval: { tools: 'consequential' } })
  const [request] = await waitForApprovals(handle)
  expect([request.content.toolName, server.calls]).toEqual(['set', []])
  await handle.decide(buildDecision(request))
  expect([(await handle.result()).success, server.calls]).toEqual([true, ['set']])

  await disconnect()
  await server.stop()
  const history = await handle.history()
  const recorded = decodeExportText(history) + JSON.stringify(await collect(handle.events()))
  expect(recorded).toContain('No entry for [redacted]')
  expect(recorded).not.toContain(CANARY)
  expect((await verifyRun(history)).failures).toEqual([])
})

test('a call during which the server exits needs a decision before the run continues on a new server', async () => {
  const server = createStdioNotebook()
  const { tools } = await connect(server.options)
  const t = await setUp(replyByTask({ a: [[{ name: 'die', input: {} }], [{ name: 'get', input: {} }]] }))
  const fermata = t.createFermata()
  const team = fermata.createTeam('ops', { agents: [{ name: 'clerk', customTools: tools }] })
  const handle = await fermata.startTasks(team, [{ title: 'a' }])
  const [request] = await waitForApprovals(handle)
  expect(request.scope).toBe('uncertain_effect')
  await handle.decide({ ...buildDecision(request), decision: 'reject' })
  expect((await handle.result()).success).toBe(true)
  expect(server.events().filter((event) => event !== 'start')).toEqual(['die', 'get'])
})

test('the CLI connects and disconnects the servers of a team file', async () => {
  const [local, remote] = [createStdioNotebook(), await startHttpNotebook()]
  const space = await createWorkspaceWithModel(
    replyWithCalls({ name: 'near_get', input: {} }, { name: 'far_slow', input: {} }),
    {
      ...TEMPORAL_VARIABLES,
      FAR_TOKEN: CANARY,
    },
  )
  space.write('team.json', {
    name: 'desk',
    mcpServers: { near: local.options, far: { ...remote.options, headers: { Authorization: 'Bearer ${FAR_TOKEN}' } } },
    agents: [{ name: 'clerk', mcpServers: ['near', 'far'], disallowedTools: ['near_die'] }],
  })
  const { code, stdout } = await space.fermata(...buildSingleRunArgs('with-mcp'))
  expect([code, stdout]).toEqual([0, expect.stringMatching(/Result: .*empty.*late/)])
  expect(space.model.requests[0].tools).toContain('far_die')
  expect(space.model.requests[0].tools).not.toContain('near_die')
  expect([local.listLivePids(), remote.sessions.size]).toEqual([[], 0])
})

test('a worker stays connected from before it is ready until it stops', async () => {
  const server = await startHttpNotebook()
  const space = createWorkspace(TEMPORAL_VARIABLES)
  const agents = [{ name: 'clerk', ...MODEL, mcpServers: ['far'] }]
  space.write('team.json', { name: 'desk', mcpServers: { far: server.options }, agents })
  const worker = space.start('worker', '--team', 'team.json')
  await worker.waitForOutput('desk')
  expect(server.sessions.size).toBe(1)
  worker.child.kill('SIGTERM')
  expect([(await worker.done).code, server.sessions.size]).toEqual([0, 0])
})

describe('a team file', () => {
  const writeTempFile = (name: string, content: string | object) => {
    const space = createWorkspace()
    return `${space.directory}/${space.write(name, content)}`
  }
  const buildTeamWithServers = (mcpServers: unknown) => ({
    name: 'desk',
    agents: [{ name: 'a', ...MODEL, mcpServers }],
  })
  const team = JSON.stringify(buildTeamWithServers(['s']))

  test.each([
    ['t.yaml', `team: ${team}\nmcpServers:\n  s: { command: "\${UNSET_NAME:-x}", args: ["$\${y}"] }`],
    [
      't.toml',
      'name = "desk"\n[mcpServers.s]\ncommand = "x"\nargs = ["$${y}"]\n[[agents]]\nname = "a"\nmcpServers = ["s"]',
    ],
    ['t.ts', `export const team = ${team}\nexport const mcpServers = { s: { command: 'x', args: ['$\${y}'] } }`],
  ])('declares servers as %s', async (name, content) => {
    const path = writeTempFile(name, content)
    expect((await readTeamFile(path)).servers).toMatchObject([
      { agents: [0], options: { command: 'x', args: ['${y}'], namePrefix: 's', cwd: path.replace(`/${name}`, '') } },
    ])
  })

  test('starts and grants a server only for the agents that name it', async () => {
    const server = await startHttpNotebook()
    const agents = [
      { name: 'a', ...MODEL },
      { name: 'b', ...MODEL, mcpServers: ['s'] },
    ]
    const mcpServers = { spare: { command: '${UNSET_NAME}' }, s: server.options }
    const file = await readTeamFile(writeTempFile('t.json', { name: 'desk', agents, mcpServers }))
    const connected = await withConnectedTeams([file], async (teams) => teams)
    expect(connected.agents.map((agent) => agent.customTools?.length)).toEqual([0, 19])
    expect(server.sessions.size).toBe(0)
  })

  test.each([
    [['z'], { command: 'x' }, /t\.json: the agent "a" names the MCP server "z", but the file declares "s"/],
    ['s', { command: 'x' }, /t\.json: the agent "a" needs "mcpServers" to be a list/],
    [['s'], { command: 'x', env: { K: '${UNSET_NAME}' } }, /t\.json: MCP server "s": .*variable UNSET_NAME/],
    [['s'], { command: '${input:key}' }, /t\.json: MCP server "s": a reference must be/],
    [['s'], { comand: 'x' }, /t\.json: MCP server "s": .*comand/s],
  ])("with an invalid field is rejected with the field's name (%#)", async (grants, s, expected) => {
    const path = writeTempFile('t.json', { team: buildTeamWithServers(grants), mcpServers: { s } })
    await expect(readTeamFile(path)).rejects.toThrow(expected)
  })

  test('with one server that cannot start leaves no other connected', async () => {
    const server = await startHttpNotebook()
    const mcpServers = { good: server.options, bad: { command: 'no-such-mcp-server' } }
    const file = await readTeamFile(
      writeTempFile('t.json', { team: buildTeamWithServers(['good', 'bad']), mcpServers }),
    )
    await expect(withConnectedTeams([file], async () => {})).rejects.toThrow(
      /t\.json: MCP server "bad": Cannot connect/,
    )
    expect(server.sessions.size).toBe(0)
  })

  test('given with --team does not silently drop the servers of a tasks file', async () => {
    const tasksPath = writeTempFile('tasks.json', { tasks: [{ title: 'a' }], mcpServers: {} })
    await expect(readTasksFile(tasksPath, { team: writeTempFile('t.json', buildTeamWithServers([])) })).rejects.toThrow(
      '"mcpServers" would be',
    )
  })
})
