import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { TemporalOptions } from '../../history/connection/temporal-options.ts'
import type { FermataOptions } from '../config/config.ts'
import { joinEmbeddedServer } from '../embedded-server/join-server.ts'
import { Fermata } from '../fermata.ts'

export interface TestEnvironment extends AsyncDisposable {
  /** For a `FermataClient` or `createWorker`, in this process or another. */
  readonly temporal: TemporalOptions & { address: string }
  /** Creates a `Fermata` on this server, whose file tools use a temporary directory. */
  createFermata(options?: FermataOptions): Fermata
  /** Closes every instance from `createFermata`, stops the server and deletes its data. */
  close(): Promise<void>
}

/** Starts a real Temporal server with a temporary data directory. */
export async function createTestEnvironment(): Promise<TestEnvironment> {
  const directory = await mkdtemp(join(tmpdir(), 'fermata-test-'))
  const removeDirectory = (): Promise<void> => rm(directory, { recursive: true, force: true })
  const dataDir = join(directory, 'data')
  const server = await joinEmbeddedServer({ dataDir }).catch(async (error) => {
    await removeDirectory()
    throw error
  })
  // Set explicitly, so that TEMPORAL_* environment variables for a real cluster do not apply.
  const temporal = { address: server.address, uiUrl: server.uiUrl, namespace: 'default', tls: false }
  const instances: Fermata[] = []
  async function close(): Promise<void> {
    await Promise.allSettled(instances.map((fermata) => fermata.close()))
    await server.leave()
    await removeDirectory()
  }
  return {
    temporal,
    createFermata(options = {}) {
      const fermata = new Fermata({
        dataDir,
        defaultCwd: join(directory, 'workspace'),
        ...options,
        temporal: { ...temporal, ...options.temporal },
      })
      instances.push(fermata)
      return fermata
    },
    close,
    [Symbol.asyncDispose]: close,
  }
}
