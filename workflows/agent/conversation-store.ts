import type { CancellationScope } from '@temporalio/workflow'
import type { AgentActivityInput } from '../../common/protocol/agent-activity.ts'
import type { ConversationState, RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { Step } from '../../common/protocol/steps.ts'
import type { AgentManifest, CallTraits, ConversationRole } from '../../common/protocol/team-manifest.ts'
import type { TaskRetry } from './retry.ts'

type Snapshot = Pick<RunSnapshot, 'frames'>

/** What a conversation is for. It is derived from the plan again in each execution, so it is not stored. */
export interface ConversationSpec
  extends Pick<
    AgentActivityInput,
    'task' | 'parent' | 'provisional' | 'judged' | 'model' | 'requiredProvider' | 'final'
  > {
  id: string
  role: ConversationRole
  agent: AgentManifest
  /** What the Web UI shows for its activities. */
  title: string
  traits: CallTraits
  /** The name under which it receives messages. */
  address?: string
  /** The agents that led to this conversation, its own last. */
  chain: string[]
  retry?: TaskRetry
  buildFirstStep(): Step
}

/** The conversations in progress, and their agent activities in flight. */
export class ConversationStore {
  readonly activityScopes = new Map<CancellationScope, ConversationSpec>()
  private readonly states: Record<string, ConversationState>
  private readonly segmentCount: number

  constructor({ frames, segments }: Pick<RunSnapshot, 'frames' | 'segments'>) {
    this.states = frames
    this.segmentCount = segments.length
  }

  find(id: string): ConversationState | undefined {
    return this.states[id]
  }

  getOrCreate({ id, buildFirstStep }: ConversationSpec): ConversationState {
    this.states[id] ??= {
      ref: { id, length: 0, head: '', since: this.segmentCount },
      add: [buildFirstStep()],
      held: [],
      blocked: false,
      failures: 0,
      losses: 0,
      retries: 0,
      stretches: 0,
      turns: 0,
      fallback: 0,
      workedMs: 0,
      tokens: 0,
    }
    return this.states[id]
  }

  /** Continues a conversation that has ended, from the steps `add`. */
  reopen(state: ConversationState, add: Step[]): void {
    this.states[state.ref.id] = { ...state, done: undefined, add }
  }

  delete(id: string): void {
    delete this.states[id]
  }

  /** Each activity that `predicate` selects finishes its current call, and returns its steps. */
  cancelActivities(predicate: (spec: ConversationSpec) => boolean): void {
    for (const [scope, spec] of this.activityScopes) if (predicate(spec)) scope.cancel()
  }

  toSnapshot(): Snapshot {
    return { frames: this.states }
  }
}
