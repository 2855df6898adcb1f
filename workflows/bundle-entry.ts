// The entry of the prebuilt bundle. The SDK captures a stack trace for every promise in a workflow, which costs more
// than the workflow itself. A bundle that holds users' workflows too is theirs to tune, so `index.ts` does not set this.
Error.stackTraceLimit = 0

export { fermataObserver } from './run/observer.ts'
export { teamRun } from './run/team-run.ts'
