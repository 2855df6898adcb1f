import { connectMCPTools } from '../../../dist'
import { FermataClient } from '../../../dist/client'
import { createWorker, createWorkerParts } from '../../../dist/worker'
import { createTestEnvironment, scriptedModel, type TestEnvironment } from '../../../dist/worker/testing'

const clerk = { name: 'clerk', adapter: scriptedModel(['Filed.']) }
const teams = [{ name: 'desk', agents: [clerk] }]
let environment: TestEnvironment

beforeAll(async () => {
  environment = await createTestEnvironment()
})

afterAll(() => environment?.close())

test('await using closes a Fermata', async () => {
  const fermata = environment.createFermata()
  {
    await using scoped = fermata
    expect((await scoped.runAgent(clerk, 'File it.')).output).toBe('Filed.')
  }
  await expect(fermata.runAgent(clerk, 'File it.')).rejects.toThrow(/closed/)
})

test('await using closes a client and stops a worker', async () => {
  const temporal = { ...environment.temporal, taskQueue: 'disposal' }
  const client = new FermataClient({ temporal })
  const startRun = () => client.startAgent({ team: 'desk', agent: 'clerk' }, 'File it.')
  const onStopped = jest.fn()
  {
    await using worker = await createWorker({ teams, temporal })
    await using _client = client
    worker.run().then(onStopped)
    expect((await (await startRun()).result()).output).toBe('Filed.')
    expect(onStopped).not.toHaveBeenCalled()
  }
  expect(onStopped).toHaveBeenCalled()
  await expect(startRun()).rejects.toThrow(/closed/)
})

test('await using closes the connection of createWorkerParts', async () => {
  const parts = await createWorkerParts({ teams, temporal: environment.temporal })
  const getSystemInfo = async () => parts.options.connection.workflowService.getSystemInfo({})
  {
    await using _parts = parts
    await getSystemInfo()
  }
  await expect(getSystemInfo()).rejects.toThrow()
})

test('await using disconnects an MCP server', async () => {
  const connection = await connectMCPTools({
    command: process.execPath,
    args: [require.resolve('../../support/mcp/raw-server')],
  })
  {
    await using _connection = connection
  }
  const context: any = { runId: 'run', taskId: 'task', agentName: 'clerk', abortSignal: new AbortController().signal }
  await expect(connection.tools[0]!.execute({}, context)).rejects.toThrow('Its MCP server was disconnected.')
})

test('await using closes a test environment and each Fermata that it created', async () => {
  const ownEnvironment = await createTestEnvironment()
  const fermata = ownEnvironment.createFermata()
  {
    await using _environment = ownEnvironment
  }
  await expect(fermata.runAgent(clerk, 'File it.')).rejects.toThrow(/closed/)
})
