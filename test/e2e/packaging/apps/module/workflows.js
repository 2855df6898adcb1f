import { proxyActivities } from '@temporalio/workflow'

export { teamRun } from 'fermata-agents/workflows'

export const greet = (name) => proxyActivities({ startToCloseTimeout: 30_000 }).hello(name)
