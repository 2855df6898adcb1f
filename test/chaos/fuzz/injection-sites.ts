// The positions at which a value can enter a run. Each site starts a run with the value, or sends it to one.
import { randomUUID } from 'node:crypto'
import { buildCall, buildDecision, waitForApprovals } from '../../support/harness'
import { CALLBACK_SITES } from './team'
import { STRING_NAMES, VALUE_NAMES } from './values'

export interface SiteContext {
  client: any
  rawClient: any
  taskQueue: string
  /** Sets the model's replies for this case, by turn. Later turns get a plain answer. */
  setReplies(...replies: unknown[]): void
}

/** Resolves to the run's handle, or to `undefined` if the client rejected the value and started no run. */
type Site = (value: any, context: SiteContext) => Promise<any>

export interface SiteGroup {
  sites: Record<string, Site>
  valueNames: string[]
}

const TASKS = [{ title: 'a' }]
const mapSites = <Shape>(prefix: string, shapes: Record<string, Shape>, buildSite: (shape: Shape) => Site) =>
  Object.fromEntries(Object.entries(shapes).map(([name, shape]) => [`${prefix} ${name}`, buildSite(shape)]))
const buildFieldShapes = (names: string) =>
  Object.fromEntries(names.split(' ').map((name) => [name, (value) => ({ [name]: value })]))
const ignoreRejection = (send: () => Promise<unknown>) => Promise.try(send).catch(() => undefined)

const TASK_SHAPES = {
  ...buildFieldShapes('id title description prompt assignee type payload role priority metadata requires verify model'),
  'dependsOn[0]': (value) => ({ dependsOn: [value] }),
  'metadata value': (value) => ({ metadata: { key: value } }),
  'requires.requiredTools[0]': (value) => ({ requires: { requiredTools: [value] } }),
  'verify.judgePrompt': (judgePrompt) => ({ verify: { judges: ['operator'], judgePrompt } }),
}
const OPTION_SHAPES = {
  ...buildFieldShapes('metadata memory requireApproval egressPolicy stream maxTokenBudget maxCostBudget'),
  'metadata value': (value) => ({ metadata: { key: value } }),
  'metadata key': (key) => ({ metadata: { [key]: 'value' } }),
  'memory value': (value) => ({ memory: { key: value } }),
  'memory key': (key) => ({ memory: { [key]: 1 } }),
  'requireApproval.tools[0]': (value) => ({ requireApproval: { tools: [value] } }),
  'verifyJudges[0]': (value) => ({ verifyJudges: [value] }),
}
const CLIENT_OPTION_SHAPES = {
  ...buildFieldShapes('runId priority abortSignal'),
  'priority.fairnessKey': (fairnessKey) => ({ priority: { fairnessKey } }),
}
const OPERATOR = { team: 'ops', agent: 'operator' }
const START_SHAPES = {
  team: (value, client) => client.startTasks(value, TASKS),
  tasks: (value, client) => client.startTasks('ops', value),
  goal: (value, client) => client.startTeam('ops', value),
  'requiredRoles[0]': (value, client) =>
    client.startTeam('ops', 'Go.', { governanceIntent: 'required', requiredRoles: [value] }),
  agent: (agent, client) => client.startAgent({ team: 'ops', agent }, 'Go.'),
  prompt: (value, client) => client.startAgent(OPERATOR, value),
  'message content': (content, client) => client.startAgent(OPERATOR, [{ role: 'user', content }]),
  'parallel prompt': (prompt, client) => client.startParallel('ops', [{ agent: 'operator', prompt }]),
  'consensus prompt': (value, client) =>
    client.startConsensus('ops', value, { proposer: 'operator', judges: ['operator'] }),
  plan: (value, client) => client.startFromPlan('ops', value),
}

const startTasks = (client, task, options?) => client.startTasks('ops', [{ ...TASKS[0], ...task }], options)
const clientInputSites = {
  ...mapSites(
    'task',
    TASK_SHAPES,
    (shape) =>
      (value, { client }) =>
        ignoreRejection(() => startTasks(client, shape(value))),
  ),
  ...mapSites(
    'option',
    { ...OPTION_SHAPES, ...CLIENT_OPTION_SHAPES },
    (shape) =>
      (value, { client }) =>
        ignoreRejection(() => startTasks(client, {}, shape(value))),
  ),
  ...mapSites(
    'argument',
    START_SHAPES,
    (start) =>
      (value, { client }) =>
        ignoreRejection(() => start(value, client)),
  ),
}

const buildRawStart =
  (buildInput): Site =>
  (value, { client, rawClient, taskQueue }) =>
    ignoreRejection(async () => {
      const workflowId = randomUUID()
      await rawClient.workflow.start('teamRun', { workflowId, taskQueue, args: [buildInput(value)] })
      return client.getRun(workflowId)
    })
const RAW_INPUT_SHAPES = {
  ...buildFieldShapes('team goal tasks forkedFrom reused inherited outputFrom'),
  prompt: (prompt) => ({ ...OPERATOR, tasks: undefined, prompt }),
  agent: (agent) => ({ tasks: undefined, prompt: 'Go.', agent }),
  'unknown key': (key) => ({ [key]: 1 }),
  'reused output': (output) => ({ reused: { 'task-1': { output } } }),
  ...OPTION_SHAPES,
}
const rawInputSites = {
  'raw input': buildRawStart((value) => value),
  ...mapSites('raw input', RAW_INPUT_SHAPES, (shape) =>
    buildRawStart((value) => ({ team: 'ops', tasks: TASKS, ...shape(value) })),
  ),
  ...mapSites('raw task', TASK_SHAPES, (shape) =>
    buildRawStart((value) => ({ team: 'ops', tasks: [{ ...TASKS[0], ...shape(value) }] })),
  ),
}

/** Sends to a run that waits for an approval. */
const buildSignalSite =
  (send): Site =>
  async (value, { client, rawClient, setReplies }) => {
    setReplies({ calls: [buildCall('pay', 'gated')] })
    const handle = await client.startTasks('ops', TASKS, { requireApproval: { tools: ['pay'] } })
    const [request] = await waitForApprovals(handle)
    await ignoreRejection(() => send(value, { handle, request, workflow: rawClient.workflow.getHandle(handle.id) }))
    return handle
  }
const DECISION_SHAPES = {
  ...buildFieldShapes('requestId requestHash reviewer edit signature decisionId'),
  'rejection reason': (reason) => ({ decision: 'reject', reason }),
  'reviewer.id': (id) => ({ reviewer: { id } }),
  'edit.input.id': (id) => ({ edit: { input: { id } } }),
}
const RAW_SIGNAL_SHAPES = {
  ...Object.fromEntries(
    ['approval', 'pause', 'resume', 'message', 'write'].map((name) => [name, (value) => [name, value]]),
  ),
  name: (name) => [name, {}],
  'resume.taskQueue': (taskQueue) => ['resume', { taskQueue }],
  'message.to': (to) => ['message', { to, payload: 'Hello.' }],
  'message.type': (type) => ['message', { to: '*', type, payload: 'Hello.' }],
  'message.payload': (payload) => ['message', { to: 'operator', payload }],
  'write.key': (key) => ['write', { key, value: 1 }],
  'write.value': (value) => ['write', { key: 'key', value }],
}
const HANDLE_SHAPES = {
  'send to': (value, { handle }) => handle.send(value, 'Hello.'),
  'send type': (type, { handle }) => handle.send('*', 'Hello.', { type }),
  'send payload': (value, { handle }) => handle.send('operator', value),
  'remember key': (value, { handle }) => handle.remember(value, 1),
  'remember value': (value, { handle }) => handle.remember('key', value),
}
const signalSites = {
  ...mapSites('handle', HANDLE_SHAPES, buildSignalSite),
  ...mapSites('decision', DECISION_SHAPES, (shape) =>
    buildSignalSite((value, { handle, request }) => handle.decide({ ...buildDecision(request), ...shape(value) })),
  ),
  ...mapSites('raw decision', DECISION_SHAPES, (shape) =>
    buildSignalSite((value, { workflow, request }) =>
      workflow.signal('approval', { ...buildDecision(request), ...shape(value) }),
    ),
  ),
  ...mapSites('raw signal', RAW_SIGNAL_SHAPES, (shape) =>
    buildSignalSite((value, { workflow }) => workflow.signal(...shape(value))),
  ),
}

const buildCallReply = (name, input) => ({ calls: [{ name, input }] })
const REPLY_SHAPES = {
  text: (value) => ({ text: typeof value === 'string' ? value : JSON.stringify(value) }),
  'call name': (name) => buildCallReply(name, {}),
  'call id': (id) => ({ calls: [{ ...buildCall('peek', 'a'), id }] }),
  'call arguments': (value) => buildCallReply('peek', value),
  'gated call argument': (id) => buildCallReply('pay', { id }),
  'SendMessage.to': (to) => buildCallReply('SendMessage', { to, message: 'Hello.' }),
  'SendMessage.message': (message) => buildCallReply('SendMessage', { to: 'south', message }),
  'MemoryWrite.key': (key) => buildCallReply('MemoryWrite', { key, value: 1 }),
  'MemoryWrite.value': (value) => buildCallReply('MemoryWrite', { key: 'key', value }),
  'TaskCreate.subject': (subject) => buildCallReply('TaskCreate', { subject }),
  'TeamCreate.name': (name) => buildCallReply('TeamCreate', { name, members: ['south'] }),
  'Agent.name': (name) => buildCallReply('Agent', { subagent_type: 'Aide', name, description: name, prompt: 'Help.' }),
  'delegate_to_agent.prompt': (prompt) => buildCallReply('delegate_to_agent', { target_agent: 'south', prompt }),
  'error message': (message) => ({ status: 400, error: { message } }),
}
const replySites = {
  ...mapSites('reply', REPLY_SHAPES, (shape) => (value, { client, setReplies }) => {
    setReplies(shape(value))
    const options = { requireApproval: { tools: ['pay'] }, stream: true }
    return client.startTasks('crew', [{ title: 'a', assignee: 'north' }], options)
  }),
  ...mapSites(
    'planned task',
    buildFieldShapes('title description assignee'),
    (shape) =>
      (value, { client, setReplies }) => {
        setReplies(JSON.stringify([{ title: 'a', ...shape(value) }]))
        return client.startTeam('ops', 'Go.', { mode: 'team' })
      },
  ),
  'verdict critique': (critique, { client, setReplies }) => {
    setReplies('An answer.', JSON.stringify({ accept: false, critique }))
    return startTasks(client, { verify: { judges: ['operator'] } })
  },
}
/** A model's reply is JSON, so it cannot contain the other unusual values. */
const JSON_VALUE_NAMES = [
  ...STRING_NAMES,
  'null',
  'nested objects',
  'nested arrays',
  'non-callable toString',
  '__proto__ key',
  'ill-formed key',
]

const startCallbackRun =
  (site: string): Site =>
  (_value, { client, setReplies }) => {
    if (site.startsWith('executionRouter')) return client.startTeam('callbacks', 'Go.')
    setReplies(buildCallReply('probe', {}))
    const tasks = [
      { title: 'model', assignee: 'operator' },
      { title: 'code', assignee: 'coder' },
    ]
    return client.startTasks('callbacks', tasks, { maxCostBudget: 100 })
  }
const callbackSites = Object.fromEntries(CALLBACK_SITES.map((site) => [site, startCallbackRun(site)]))

export const SITE_GROUPS: Record<string, SiteGroup> = {
  'run inputs and options': { sites: clientInputSites, valueNames: VALUE_NAMES },
  'the input of a plain Temporal client': { sites: rawInputSites, valueNames: JSON_VALUE_NAMES },
  signals: { sites: signalSites, valueNames: VALUE_NAMES },
  'model replies': { sites: replySites, valueNames: JSON_VALUE_NAMES },
  'results and errors of tools, gates, hooks and stores': { sites: callbackSites, valueNames: VALUE_NAMES },
}
