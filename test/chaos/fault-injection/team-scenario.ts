import { JUDGES, TEAM_MEMBERS } from '../../support/ops-team'
import { createRandom, range } from '../../support/random'
import {
  buildEffectCall,
  type Call,
  type Delivery,
  EFFECT_TOOLS,
  pickGates,
  type Random,
  type Scenario,
} from './scenario'

const HANDLER_EFFECTS = { note: 'write', bill: 'pay' }
const MAX_DEPTH = 2

export const getPayload = ({ id, type }: Delivery) => (type === 'message' ? `mail:${id}` : id)
export const getSweepTitle = (runId: string, agent: string) => `${runId}/sweep-${agent}`

/**
 * Builds a random graph of communicating tasks. It ends with a task for each agent, which reads its remaining mail and
 * lists the board, and a snapshot of shared memory, so that every delivery is observable.
 */
export function buildTeamScenario(runId: string): Scenario {
  const random = createRandom(runId)
  const scenario: Scenario = {
    runId,
    team: 'crew',
    tasks: [],
    work: [],
    turns: new Map(),
    addresses: new Map(),
    deliveries: [],
    handled: [],
    steering: [],
    requireApproval: pickGates(random),
  }
  const builder = new ScenarioBuilder(scenario, random)
  for (const index of range(random.between(2, 4))) {
    const dependsOn = builder.listTitles().filter(() => random.chance(0.25))
    if (index > 0 && random.chance(0.3)) builder.addCodeTask(`${runId}/t${index}`, dependsOn)
    else builder.addModelTask(`${runId}/t${index}`, dependsOn)
  }
  builder.addSteering()
  const replacement = random.chance(0.5) ? builder.addPatch() : undefined
  builder.addSweeps(replacement)
  return scenario
}

class ScenarioBuilder {
  constructor(
    private readonly scenario: Scenario,
    private readonly random: Random,
  ) {}

  listTitles = () => this.scenario.work.map(({ title }) => title)

  addModelTask(title: string, dependsOn: string[]) {
    const { scenario, random } = this
    const assignee = random.pick(TEAM_MEMBERS)
    const isJudged = random.chance(0.3)
    const parts = isJudged ? [title, `${title}+again`] : [title]
    const judges = isJudged ? parts.flatMap((part) => JUDGES.map((name) => `${part}+${name}`)) : []
    for (const part of parts) this.addScript(part, [assignee], random.between(1, isJudged ? 2 : 3))
    for (const judge of judges)
      scenario.turns.set(judge, random.chance(0.4) ? [[buildEffectCall(random, `${judge}/0.0`)]] : [])
    // A revision continues the conversation, so its transcript is complete.
    if (isJudged) scenario.addresses.delete(title)
    scenario.tasks.push({ title, dependsOn, assignee, ...(isJudged && { verify: { judges: JUDGES } }) })
    scenario.work.push({ title, dependsOn, parts, judges })
  }

  addCodeTask(title: string, dependsOn: string[]) {
    const posts = range(this.random.between(1, 4)).map((index) => {
      const delivery = this.addDelivery(this.buildDelivery(`${title}/post-${index}`, 'emitter'))
      return { to: delivery.to, type: delivery.type, payload: getPayload(delivery) }
    })
    this.scenario.tasks.push({ title, dependsOn, assignee: 'emitter', payload: { id: title, posts } })
    this.scenario.work.push({ title, dependsOn, parts: [title], judges: [] })
    this.scenario.handled.push({ name: 'upsert', input: { id: title } })
  }

  /** When one task ends, the replanner replaces a task that depends on it. */
  addPatch() {
    const { scenario, random } = this
    const trigger = random.pick(scenario.tasks)
    const [title, replaces, assignee] = [
      `${scenario.runId}/heir`,
      `${scenario.runId}/replaced`,
      random.pick(TEAM_MEMBERS),
    ]
    trigger.metadata = { title, replaces, assignee }
    this.addScript(title, [assignee], 1)
    scenario.tasks.push({ title: replaces, dependsOn: [trigger.title], assignee })
    scenario.work.push({ title, dependsOn: [trigger.title], parts: [title], judges: [] })
    return { title, replaces }
  }

  addSteering() {
    const { scenario, random } = this
    const requests = [...scenario.turns.values()].reduce((sum, turns) => sum + turns.length + 1, 0)
    for (const index of range(random.between(2, 5))) {
      const id = `${scenario.runId}/outside-${index}`
      const delivery: Delivery = random.chance(0.15)
        ? { id, from: 'user', to: '*', type: 'state' }
        : this.buildDelivery(id, 'user')
      this.expectHandler(delivery)
      scenario.steering.push({ after: random.between(0, requests), delivery })
    }
    if (random.chance(0.6)) scenario.steering.push({ after: random.between(1, requests) })
    scenario.steering.sort((a, b) => a.after - b.after)
  }

  addSweeps(replacement?: { title: string; replaces: string }) {
    const { scenario } = this
    const dependsOn = this.listTitles()
    const planned = dependsOn.map((title) => (title === replacement?.title ? replacement.replaces : title))
    for (const assignee of [...TEAM_MEMBERS, 'census']) {
      const title = getSweepTitle(scenario.runId, assignee)
      scenario.tasks.push({ title, assignee, dependsOn: planned, ...(assignee === 'census' && { payload: title }) })
      scenario.work.push({ title, dependsOn, parts: [title], judges: [] })
      if (assignee === 'census') continue
      scenario.turns.set(title, [[{ name: 'TaskList', input: {} }]])
      scenario.addresses.set(title, assignee)
    }
  }

  /** `chain` lists the names of this conversation's ancestors, followed by its own. */
  private addScript(title: string, chain: string[], length: number) {
    const turns: Call[][] = []
    let followUps: Call[] = []
    for (let turn = 0; turn < length || followUps.length > 0; turn++) {
      const calls = followUps
      followUps = []
      for (const index of range(turn < length ? this.random.between(1, 3) : 0))
        calls.push(...this.buildCalls(`${title}/${turn}.${index}`, chain, followUps))
      // A rejected call stops the later side effects of its turn, and the oracle expects every team call to run.
      const isRejectable = ({ name }: Call) => Number(EFFECT_TOOLS.includes(name))
      turns.push(calls.toSorted((a, b) => isRejectable(a) - isRejectable(b)))
    }
    this.scenario.turns.set(title, turns)
    this.scenario.addresses.set(title, chain.at(-1)!)
  }

  private buildCalls(id: string, chain: string[], followUps: Call[]): Call[] {
    const { random } = this
    const from = chain.at(-1)!
    const mayStart = chain.length <= MAX_DEPTH && TEAM_MEMBERS.includes(from)
    const kinds = ['ledger', 'ledger', 'ledger', 'post', 'post', 'post', 'read', 'memory', 'board']
    switch (random.pick(mayStart ? [...kinds, 'delegate', 'spawn'] : kinds)) {
      case 'post':
        return [this.buildSendCall(this.buildDelivery(id, from))]
      case 'read':
        return [{ name: 'ReadMessages', input: {} }]
      case 'memory':
        this.addDelivery({ id, from, to: '*', type: 'state' })
        followUps.push({ name: 'MemoryRead', input: { key: id } })
        return [{ name: 'MemoryWrite', input: { key: id, value: id } }]
      case 'board':
        // The model looks the item's id up in the result of TaskCreate.
        followUps.push({ name: 'TaskUpdate', input: { status: 'completed', output: id } })
        return [{ name: 'TaskCreate', input: { subject: id } }]
      case 'delegate':
        return this.buildConcurrentCalls(id, (title) => this.buildDelegateCalls(title, chain))
      case 'spawn':
        return this.buildConcurrentCalls(id, (title) => this.buildSpawnCalls(title, chain))
      default:
        return [buildEffectCall(random, id)]
    }
  }

  private buildConcurrentCalls(id: string, start: (title: string) => Call[]): Call[] {
    return range(this.random.between(1, 2)).flatMap((index) => start(`${id}/child-${index}`))
  }

  private buildDelegateCalls(title: string, chain: string[]): Call[] {
    const agent = this.random.pick(TEAM_MEMBERS.filter((name) => !chain.includes(name)))
    this.addScript(title, [...chain, agent], this.random.between(1, 2))
    return [{ name: 'delegate_to_agent', input: { target_agent: agent, prompt: `# Task: ${title}` } }]
  }

  /** A sub-agent joins a team, so that it can send and receive mail. */
  private buildSpawnCalls(title: string, chain: string[]): Call[] {
    const name = `aide-${this.scenario.addresses.size}`
    this.addScript(title, [...chain, name], this.random.between(1, 2))
    return [
      { name: 'TeamCreate', input: { name, members: [name, ...TEAM_MEMBERS] } },
      this.buildSendCall({ id: `${title}/brief`, from: chain.at(-1)!, to: name, type: 'message' }),
      { name: 'Agent', input: { subagent_type: 'Aide', name, description: 'Help', prompt: `# Task: ${title}` } },
    ]
  }

  private buildDelivery(id: string, from: string): Delivery {
    const type = this.random.pick(['message', 'message', 'message', 'note', 'note', 'bill'] as const)
    const to = type === 'message' ? this.random.pick(['*', ...TEAM_MEMBERS.filter((name) => name !== from)]) : '*'
    return { id, from, to, type }
  }

  private buildSendCall(delivery: Delivery): Call {
    const { to, type } = this.addDelivery(delivery)
    return { name: 'SendMessage', input: { to, type, message: getPayload(delivery) } }
  }

  private addDelivery(delivery: Delivery): Delivery {
    this.scenario.deliveries.push(delivery)
    this.expectHandler(delivery)
    return delivery
  }

  private expectHandler({ id, type, from }: Delivery) {
    const name = HANDLER_EFFECTS[type]
    if (name) this.scenario.handled.push({ name, input: { id }, fromOutside: from === 'user' })
  }
}
