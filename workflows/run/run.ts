import type { RunInput } from '../../common/protocol/run-input.ts'
import type { RunSnapshot } from '../../common/protocol/run-snapshot.ts'
import type { TaskSpec } from '../../common/tasks/task-spec.ts'
import { BudgetManager } from '../agent/budget-manager.ts'
import { ConversationStore } from '../agent/conversation-store.ts'
import { Approvals } from '../approvals/approvals.ts'
import { getDecisionError } from '../approvals/check-decision.ts'
import { KeyedMutex } from '../concurrency/keyed-mutex.ts'
import { Semaphore } from '../concurrency/semaphore.ts'
import { Plan } from '../tasks/plan.ts'
import { TeamStateManager } from '../team/team-state-manager.ts'
import { EventLog } from './event-log.ts'
import { RunConfig } from './run-config.ts'
import { RunControl } from './run-control.ts'

/** The components of one workflow execution. Each owns its part of the `RunSnapshot`. */
export interface Run {
  readonly config: RunConfig
  readonly events: EventLog
  readonly control: RunControl
  readonly semaphore: Semaphore
  readonly mutex: KeyedMutex
  readonly approvals: Approvals
  readonly budget: BudgetManager
  readonly conversations: ConversationStore
  readonly plan: Plan
  readonly team: TeamStateManager
}

export function createRun(input: RunInput, snapshot: RunSnapshot, taskSpecs: TaskSpec[] | undefined): Run {
  const config = new RunConfig(input, snapshot)
  const events = new EventLog(snapshot)
  const control = new RunControl(snapshot, events)
  const semaphore = new Semaphore()
  const approvals = new Approvals(snapshot, {
    events,
    semaphore,
    getPolicy: () => config.loadedManifest?.policy,
    getDecisionError: (request, received) => getDecisionError({ config, control }, request, received),
  })
  control.onHalt = () => approvals.close()
  return {
    config,
    events,
    control,
    semaphore,
    approvals,
    mutex: new KeyedMutex(snapshot, semaphore),
    budget: new BudgetManager(snapshot),
    conversations: new ConversationStore(snapshot),
    plan: new Plan(snapshot, taskSpecs, config),
    team: new TeamStateManager(snapshot, { config, events, control }),
  }
}
