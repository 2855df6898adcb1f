import '../platform/sdk-version.ts'

export type { AgentConfig, TeamConfig } from './config/config.ts'
export { createWorker, createWorkerParts, type FermataWorker, type WorkerConfig } from './create-worker.ts'
