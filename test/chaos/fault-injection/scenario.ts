import { createRandom, range } from '../../support/random'

export const EFFECT_TOOLS = ['write', 'write', 'pay', 'upsert', 'peek', 'peek']

export interface Call {
  name: string
  input: any
}

/** A message or a write. Its recipient sees its id. */
export interface Delivery {
  id: string
  from: string
  to: string
  /** `message` is mail, and `state` is a write to shared memory. Code agents subscribe to the others. */
  type: 'message' | 'state' | 'note' | 'bill'
}

export interface Scenario {
  runId: string
  team: 'ops' | 'strict' | 'crew' | 'fallback'
  /** The tasks passed to `startTasks`. */
  tasks: any[]
  /** The tasks that must complete. A judged one has two `parts`, its first answer and its revision. */
  work: { title: string; dependsOn: string[]; parts: string[]; judges: string[] }[]
  /** The tool calls that the model will make in each turn, by the title of a part, a child or a judge. */
  turns: Map<string, Call[][]>
  /** The mail address of each key of `turns`. */
  addresses: Map<string, string>
  /** What agents will send, and the effects of the handlers that it triggers. */
  deliveries: Delivery[]
  handled: (Call & { fromOutside?: boolean })[]
  /** External operations on the run, each applied after the model has received `after` requests. */
  steering: { after: number; delivery?: Delivery }[]
  requireApproval: { tools: 'consequential'; plan: boolean; tasks: boolean }
}

export type Random = ReturnType<typeof createRandom>

export function buildEffectCall(random: Random, id: string): Call {
  return {
    name: random.pick(EFFECT_TOOLS),
    // Some results are large enough to go through the large-value store.
    input: { id, ms: random.between(0, 250), ...(random.chance(0.03) && { bytes: 300_000 }) },
  }
}

export const pickGates = (random: Random): Scenario['requireApproval'] => ({
  tools: 'consequential',
  plan: random.chance(0.3),
  tasks: random.chance(0.2),
})

/** Builds a random graph of tasks that do not communicate. */
export function buildScenario(runId: string): Scenario {
  const random = createRandom(runId)
  const titles = range(random.between(3, 8)).map((index) => `${runId}/t${index}`)
  const tasks = titles.map((title, index) => ({
    title,
    dependsOn: titles.slice(0, index).filter(() => random.chance(0.35)),
  }))
  const buildTurns = (title) =>
    range(random.between(0, 6)).map((turn) =>
      range(random.between(1, 3)).map((index) => buildEffectCall(random, `${title}/${turn}.${index}`)),
    )
  return {
    runId,
    team: random.chance(0.4) ? 'strict' : 'ops',
    tasks,
    work: tasks.map((task) => ({ ...task, parts: [task.title], judges: [] })),
    turns: new Map(titles.map((title) => [title, buildTurns(title)])),
    addresses: new Map(),
    deliveries: [],
    handled: [],
    steering: [],
    requireApproval: pickGates(random),
  }
}
