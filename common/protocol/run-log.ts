import type { ActivityExit, AgentActivityInput, Checkpoint } from './agent-activity.ts'
import type { RunProgress, WorkflowEvent } from './workflow-events.ts'

/** What a reader derives from the history of agent activities. Their stored name is `stretch`. */
type ActivityEvent =
  | ({ type: 'stretch_began' } & Pick<
      AgentActivityInput,
      'frame' | 'stretch' | 'role' | 'agent' | 'add' | 'task' | 'parent' | 'provisional' | 'formatVersion' | 'burst'
    >)
  /** If the exit `stop` is absent, the activity was lost and `progress` is its last checkpoint. */
  | { type: 'stretch_ended'; frame: string; progress?: Checkpoint; stop?: ActivityExit }

/** One event of a run. Continue-as-new archives these entries, so their shape is part of the stored format. */
export type RunLogEntry = (WorkflowEvent | ActivityEvent | { type: 'status'; status: RunProgress }) & { at: number }
