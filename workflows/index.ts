export { fermataObserver } from './run/observer.ts'
export { teamRun } from './run/team-run.ts'
