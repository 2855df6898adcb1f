import { ActivityFailure, scheduleActivity } from '@temporalio/workflow'
import type { Json } from '../../common/conversation/messages.ts'
import type { CallbackResult, MemoryRequest } from '../../common/protocol/activities.ts'
import type { NotRegistered } from '../../common/protocol/agent-activity.ts'
import { hasRule } from '../../common/protocol/format.ts'
import type { InheritedWrite } from '../../common/protocol/run-input.ts'
import type { Child } from '../../common/protocol/run-snapshot.ts'
import { createErrorInfo, FermataError } from '../../common/util/errors.ts'
import { runChild } from '../agent/conversation.ts'
import { ConditionVariable } from '../concurrency/condition-variable.ts'
import { invokeCallback } from '../run/callbacks.ts'
import type { Run } from '../run/run.ts'
import { applyPublications } from './handler-results.ts'
import { type Actor, scheduleHandlers } from './messaging.ts'
import { USER_SENDER } from './team-state-manager.ts'

/** How long a cancelled run waits for its last memory writes. */
const FINAL_SAVE_TIMEOUT_MS = 30_000

/** The team's work that no task waits for: signalled writes and messages, their handlers, and saving memory. */
export class BackgroundWork {
  private readonly run: Run
  private readonly onError: (error: unknown) => void
  private readonly jobFinished = new ConditionVariable()
  private readonly runningHandlers = new Set<Child>()
  private isSaving = false
  /** The run halted before a save could finish, so `waitUntilIdle` makes one last attempt. */
  private isSaveInterrupted = false

  constructor(run: Run, onError: (error: unknown) => void) {
    this.run = run
    this.onError = onError
  }

  /** With `loadsMemory`, first fills memory from the team's store and then from the run's input. */
  async start({ loadsMemory }: { loadsMemory: boolean }): Promise<void> {
    const { config, team } = this.run
    if (loadsMemory) {
      const stored = config.manifest.sharedMemory === 'stored' ? await this.callStore('Load shared memory') : []
      const given = Object.entries(config.input.memory ?? {}).map(([key, value]) => ({ key, value }))
      const writes: InheritedWrite[] = [...stored, ...given, ...(config.input.inherited ?? [])]
      for (const { key, value, task } of writes) {
        const by = key.includes('/') ? key.slice(0, key.indexOf('/')) : USER_SENDER
        const entry = value === undefined ? undefined : { value, by, version: team.state.version + 1 }
        team.applyChange({ type: 'write', key, entry }, task)
      }
    }
    team.onBackgroundWork = () => this.startJobs()
    this.startJobs()
  }

  async waitUntilIdle(): Promise<void> {
    const { config, team } = this.run
    this.startJobs()
    while (this.runningHandlers.size > 0 || this.isSaving) await this.jobFinished.wait()
    if (team.unsavedKeys.length > 0 && hasRule(config, 'savesMemoryOnCancel')) await this.saveAfterHalt()
  }

  private startJobs(): void {
    const { run } = this
    const { team } = run
    for (const { from = USER_SENDER, ...publication } of team.queuedPublications.splice(0)) {
      const actor: Actor = { name: from, depth: 0, triggeredHandlers: new Map() }
      const error = applyPublications(run, actor, [publication])
      if (error) run.events.record({ type: 'warning', message: error.message })
      scheduleHandlers(team.handlerParent, actor)
      if (from === USER_SENDER) run.conversations.cancelActivities((spec) => team.hasUserMessage(spec))
    }
    for (const child of team.handlerParent.children?.filter((each) => !this.runningHandlers.has(each)) ?? []) {
      this.runningHandlers.add(child)
      const job = run.semaphore.runEach([child], () => runChild(run, team.handlerParent, child))
      this.trackJob(job, () => this.runningHandlers.delete(child))
    }
    if (this.isSaving || team.unsavedKeys.length === 0 || run.control.isCancelled || this.isSaveInterrupted) return
    this.isSaving = true
    this.trackJob(this.saveMemory(), () => (this.isSaving = false))
  }

  private trackJob(job: Promise<unknown>, markDone: () => void): void {
    job.then(() => {
      markDone()
      this.startJobs()
      this.jobFinished.wakeAll()
    }, this.onError)
  }

  private async saveMemory(): Promise<void> {
    const { control, team } = this.run
    const keyCount = team.unsavedKeys.length
    await this.callStore('Save shared memory', this.listUnsavedWrites()).catch((error) => {
      if (!(error instanceof FermataError)) throw error
      control.recordFailure(error.info)
    })
    if (!this.isSaveInterrupted) team.unsavedKeys.splice(0, keyCount)
  }

  /** The limiter starts nothing in a cancelled run, so this activity bypasses it and has a deadline. */
  private async saveAfterHalt(): Promise<void> {
    const { config, team } = this.run
    const request = config.withFormat({ team: config.input.team, writes: this.listUnsavedWrites() })
    const options = { scheduleToCloseTimeout: FINAL_SAVE_TIMEOUT_MS, summary: 'Save shared memory' }
    let cause: string | undefined
    try {
      const result = await scheduleActivity<CallbackResult<unknown> | NotRegistered>(
        'fermataMemory',
        [request],
        options,
      )
      cause = result.type === 'missing' ? `No worker has ${result.what}.` : result.fault?.message
    } catch (error) {
      if (!(error instanceof ActivityFailure)) throw error
      cause = `It did not finish within ${FINAL_SAVE_TIMEOUT_MS} ms.`
    }
    team.unsavedKeys.length = 0
    if (!cause) return
    const message = `The last memory writes were not saved to sharedMemoryStore. Read them with memory(). ${cause}`
    team.recordUnhandledFailure(undefined, createErrorInfo('MEMORY_STORE_FAILED', message, { kind: 'store' }))
  }

  private listUnsavedWrites(): MemoryRequest['writes'] {
    const { team } = this.run
    return [...new Set(team.unsavedKeys)].flatMap((key) => {
      const entry = team.state.memory.get(key)
      return entry?.expiresAt === undefined ? { key, value: entry?.value } : []
    })
  }

  private async callStore(summary: string, writes?: MemoryRequest['writes']): Promise<{ key: string; value: Json }[]> {
    const { config } = this.run
    const options = { callerId: 'memory', summary, runsAfterHalt: true }
    const result = await invokeCallback(this.run, 'fermataMemory', { team: config.input.team, writes }, options)
    if (!result && hasRule(config, 'savesMemoryOnCancel')) this.isSaveInterrupted = true
    if (result?.fault) throw new FermataError(result.fault.code, result.fault.message, result.fault)
    return result?.value ?? []
  }
}
