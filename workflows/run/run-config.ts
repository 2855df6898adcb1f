import { workflowInfo } from '@temporalio/workflow'
import type { RoutingDecision } from '../../common/policy/routing.ts'
import type { Versioned } from '../../common/protocol/format.ts'
import { getDirectPrompt, type RunInput } from '../../common/protocol/run-input.ts'
import type { RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { Stored } from '../../common/protocol/steps.ts'
import { type AgentManifest, findAgentManifest, type TeamManifest } from '../../common/protocol/team-manifest.ts'

type Snapshot = Pick<RunSnapshot, 'formatVersion' | 'startedAt' | 'segments' | 'setup' | 'routing' | 'doubt'>

/** The values that are set once, as the run or its execution starts. */
export class RunConfig implements Versioned {
  readonly runId = workflowInfo().workflowId
  readonly formatVersion?: number
  readonly startedAt: number
  readonly segments: Stored[]
  readonly recoveryEpoch?: string
  /** Unchecked until `RunExecutor` has begun. */
  input: RunInput
  /** Absent until the team is loaded. */
  loadedManifest?: TeamManifest
  /** Absent until a goal is routed. */
  routing?: RoutingDecision

  constructor(input: RunInput, snapshot: Snapshot) {
    this.input = input
    this.formatVersion = snapshot.formatVersion
    this.startedAt = snapshot.startedAt
    this.segments = snapshot.segments
    this.recoveryEpoch = snapshot.doubt
    this.loadedManifest = snapshot.setup
    this.routing = snapshot.routing
  }

  get manifest(): TeamManifest {
    if (!this.loadedManifest) throw new Error('The team manifest is read before it is loaded.')
    return this.loadedManifest
  }

  /** The prompt of a run that goes straight to one agent. */
  get directPrompt(): RunInput['prompt'] {
    return getDirectPrompt(this.input, this.routing)
  }

  get declaresPlanGate(): boolean {
    return this.manifest.approvePlan || this.input.requireApproval?.plan === true
  }

  get hasPlanGate(): boolean {
    return this.manifest.hasPlanGate || this.declaresPlanGate
  }

  getAgent(name: string): AgentManifest {
    const agent = findAgentManifest(this.manifest, 'task', name)
    if (!agent) throw new Error(`The run has no agent "${name}"`)
    return agent
  }

  /** Adds the execution's format to an activity input, so that an older worker can leave the activity to a newer one. */
  withFormat<Input extends object>(input: Input): Input & Versioned {
    return { ...input, formatVersion: this.formatVersion }
  }

  toSnapshot(): Snapshot {
    const { formatVersion, startedAt, segments, routing } = this
    return { formatVersion, startedAt, segments, routing, setup: this.loadedManifest, doubt: this.recoveryEpoch }
  }
}
