import type { Task } from '../workloads/workloads.ts'

export interface Engine {
  name: string
  label: string
  usesTemporal?: boolean
}

export interface EngineSettings {
  directory: string
  baseURL: string
  apiKey: string
  address?: string
  taskQueue: string
}

export interface Job {
  name: string
  singleAgent: boolean
  tasks: Task[]
}

export interface JobResult {
  runId?: string
  answers: (string | undefined)[]
}

export interface StartedEngine {
  run(job: Job): Promise<JobResult>
  close(): unknown
  storedBytes?(runId: string): number
}

/**
 * Each engine's file exports `start(settings)`, which resolves to a `StartedEngine`.
 * Engines on Temporal also export `startWorker` and `startClient`.
 */
export const ENGINES: Engine[] = [
  { name: 'bare', label: 'Bare loop, not durable' },
  { name: 'temporal', label: 'Temporal + OpenAI Agents', usesTemporal: true },
  { name: 'langgraph', label: 'LangGraph + SQLite' },
  { name: 'fermata', label: 'Fermata', usesTemporal: true },
]
