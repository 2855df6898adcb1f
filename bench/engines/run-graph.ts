import pLimit from 'p-limit'
import { buildPrompt, MAX_CONCURRENCY } from '../workloads/agents.ts'
import type { Task } from '../workloads/workloads.ts'

/** A scheduler for engines that have none: each task starts once its dependencies end. Tasks come in dependency order. */
export function runGraph(
  tasks: Task[],
  runAgent: (name: string, prompt: string) => Promise<string>,
): Promise<string[]> {
  const limit = pLimit(MAX_CONCURRENCY)
  const outputs: Record<string, string> = {}
  const started: Record<string, Promise<string>> = {}
  async function runTask(task: Task): Promise<string> {
    await Promise.all(task.dependsOn.map((title) => started[title]))
    outputs[task.title] = await limit(runAgent, task.assignee, buildPrompt(task, outputs))
    return outputs[task.title]
  }
  for (const task of tasks) started[task.title] = runTask(task)
  return Promise.all(Object.values(started))
}
