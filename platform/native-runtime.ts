import { createRequire } from 'node:module'
import { join } from 'node:path'

export type WorkerModule = typeof import('@temporalio/worker')
type RuntimeOptions = Parameters<WorkerModule['Runtime']['install']>[0]

/** A function, because `import.meta` is empty in a CommonJS bundle, where this module must still load. */
export function getWorkflowBundle(): { codePath: string } {
  return { codePath: join(import.meta.dirname, '../workflow-bundle.js') }
}

let hasInstalledRuntime = false

/** Loads Temporal's native worker lazily and bypasses bundler analysis, so that a backend bundle excludes it. */
export function loadWorkerModule(): WorkerModule {
  const module = requireWorkerModule()
  // A run's failure is in its result, so the SDK's own warning of it would be noise. Fermata drains on signals itself.
  const level = (process.env.FERMATA_LOG_LEVEL?.toUpperCase() ?? 'ERROR') as 'ERROR'
  const options: RuntimeOptions = {
    logger: new module.DefaultLogger(level),
    shutdownSignals: [],
    telemetryOptions: { logging: { filter: { core: level, other: level }, forward: {} } },
  }
  if (installRuntime(module, options)) hasInstalledRuntime = true
  return module
}

/** For a host's worker, whose runtime has the host's options or the SDK's defaults, with their signal handlers. */
export function loadHostWorkerModule(): WorkerModule {
  const module = requireWorkerModule()
  // The SDK reuses the options of a runtime that has shut down, such as the one that verified a run.
  if (hasInstalledRuntime && installRuntime(module, {})) hasInstalledRuntime = false
  return module
}

function requireWorkerModule(): WorkerModule {
  return createRequire(import.meta.filename)('@temporalio/worker')
}

/** Returns false if the application, or an earlier call, has already installed a runtime, which stays in use. */
function installRuntime({ Runtime, IllegalStateError }: WorkerModule, options: RuntimeOptions): boolean {
  try {
    Runtime.install(options)
    return true
  } catch (error) {
    if (error instanceof IllegalStateError) return false
    throw error
  }
}
