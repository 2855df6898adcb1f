export const OBSERVER_WORKFLOW_TYPE = 'fermataObserver'
export const OBSERVER_ID_PREFIX = 'fermata-observer/'

/** The execution that an observer belongs to. */
export interface Observed {
  runId: string
  /** The id of the chain's first execution, which distinguishes a run from a deleted one of the same name. */
  chain: string
  /** How many times the run had continued as new. */
  generation: number
}

export interface ObserverActivities {
  /** Returns this observer's jobs, or none if a later observer supersedes it. Throws until that is known. */
  fermataFindJobs(observed: Observed): Promise<string[]>
  fermataDoJob(work: { runId: string; job: string }): Promise<void>
}

export function getObserverId({ runId, chain, generation }: Observed): string {
  return `${OBSERVER_ID_PREFIX}${runId}/${chain}.${generation}`
}
