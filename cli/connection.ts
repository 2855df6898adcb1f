// Commands import this file statically, so it imports the client and the embedded server on first use.
import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import type { FermataClient } from '../client/fermata-client.ts'
import { FermataError } from '../common/util/errors.ts'
import type { FermataOptions } from '../worker/config/config.ts'
import type { DataDirectory } from '../worker/embedded-server/data-directory.ts'
import type { EmbeddedServerOptions } from '../worker/embedded-server/join-server.ts'
import { createUsageError } from './errors.ts'
import type { ServerFlags } from './flags.ts'
import { printNotice } from './terminal/output.ts'
import { formatPlain } from './terminal/text.ts'

const NO_DATA_DIRECTORY = 'NO_DATA_FOLDER'

type Callback<Resource, Result> = (resource: Resource) => Promise<Result>

/** Merges `flags` into `options`. Precedence: flags, then the file's `orchestrator`, then environment variables. */
export function applyFlags(flags: ServerFlags, options: FermataOptions = {}): FermataOptions {
  const { temporal = {}, dataDir } = options
  const { address = temporal.address, namespace = temporal.namespace, taskQueue = temporal.taskQueue } = flags
  return { ...options, dataDir: flags.dataDir ?? dataDir, temporal: { ...temporal, address, namespace, taskQueue } }
}

/** Returns the flags that point another command at the same server, namespace, task queue and data directory. */
export function getServerFlags({ temporal = {}, dataDir }: FermataOptions): ServerFlags {
  return { address: temporal.address, namespace: temporal.namespace, taskQueue: temporal.taskQueue, dataDir }
}

/** Returns the configured server address, or `undefined` if `options` select the embedded server. */
export async function getAddress({ temporal }: FermataOptions): Promise<string | undefined> {
  const { resolveTarget } = await import('../history/connection/temporal-options.ts')
  return resolveTarget(temporal).connection.address
}

/** Does not create the directory. */
export async function getDataDirectory({ dataDir }: FermataOptions): Promise<DataDirectory> {
  const { DEFAULT_DATA_DIR, openDataDirectory } = await import('../worker/embedded-server/data-directory.ts')
  return openDataDirectory(resolve(dataDir ?? DEFAULT_DATA_DIR))
}

/** Calls `use` with options for a running server: the configured one, or else the data directory's embedded server. */
export async function withServer<Result>(
  options: FermataOptions,
  use: Callback<FermataOptions, Result>,
): Promise<Result> {
  return (await getAddress(options)) ? use(options) : withEmbeddedServer(options, use)
}

export async function withEmbeddedServer<Result>(
  options: FermataOptions,
  use: Callback<FermataOptions, Result>,
  ports?: Omit<EmbeddedServerOptions, 'dataDir'>,
): Promise<Result> {
  const { resolveTarget } = await import('../history/connection/temporal-options.ts')
  const { namespace } = resolveTarget(options.temporal)
  if (namespace !== 'default') {
    throw createUsageError(
      `The embedded server has no namespace "${namespace}". Omit it, or name a server with --address.`,
    )
  }
  const { joinEmbeddedServer } = await import('../worker/embedded-server/join-server.ts')
  const { path: dataDir } = await getDataDirectory(options)
  const { address, uiUrl, leave } = await joinEmbeddedServer({ dataDir, ...ports })
  try {
    return await use({ ...options, temporal: { ...options.temporal, address, uiUrl, tls: false } })
  } finally {
    await leave()
  }
}

/** Calls `use` with a client for commands on existing runs. Loads no worker, and never creates a data directory. */
export async function withClient<Result>(flags: ServerFlags, use: Callback<FermataClient, Result>): Promise<Result> {
  const options = applyFlags(flags)
  await assertHasRuns(options)
  return withClientFor(options, use)
}

/** Calls `use` with a client for the server in `options`, which may come from a team file, and then closes it. */
export async function withClientFor<Result>(
  options: FermataOptions,
  use: Callback<FermataClient, Result>,
): Promise<Result> {
  const { FermataClient } = await import('../client/fermata-client.ts')
  return withServer(options, async ({ temporal }) => {
    await using client = new FermataClient({ temporal })
    return await use(client)
  })
}

/** Throws if `options` select the embedded server and its database does not exist. */
export async function assertHasRuns(options: FermataOptions): Promise<void> {
  const directory = await getDataDirectory(options)
  if ((await getAddress(options)) || existsSync(directory.database)) return
  throw new FermataError(
    NO_DATA_DIRECTORY,
    `There are no runs in ${directory.path}. If they are elsewhere, give --data-dir or --address.`,
  )
}

/** Converts the error of `assertHasRuns` to a notice and an empty list. Rethrows any other `error`. */
export function ignoreMissingDataDirectory(error: unknown): never[] {
  if (!(error instanceof FermataError && error.code === NO_DATA_DIRECTORY)) throw error
  printNotice(formatPlain(error.message))
  return []
}
