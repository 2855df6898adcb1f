import type { Engine } from '../engines/index.ts'
import { type Child, forkChild } from './child.ts'
import { startTemporalServer, type TemporalServer } from './temporal-server.ts'

export interface EngineInstance {
  engine: Engine
  processes: Child[]
  caller: Child
}

/** Every process of a benchmark: the model, the Temporal server, and an instance of each started engine. */
export class BenchmarkEnvironment {
  readonly directory: string
  readonly stock?: boolean
  readonly profileDirectory?: string
  model!: Child
  baseURL?: string
  server?: TemporalServer
  instances: EngineInstance[] = []
  #children: Child[] = []

  constructor({
    directory,
    stock,
    profileDirectory,
  }: Pick<BenchmarkEnvironment, 'directory' | 'stock' | 'profileDirectory'>) {
    this.directory = directory
    this.stock = stock
    this.profileDirectory = profileDirectory
  }

  async start(engines: Engine[]): Promise<void> {
    this.model = this.#fork('./model-process.ts')
    this.baseURL = await this.model.call<string>('start')
    if (engines.some(({ usesTemporal }) => usesTemporal)) this.server = await startTemporalServer(this)
  }

  /** If `workers` is 0, one process both starts and executes runs. Otherwise the first process is only a client. */
  async startEngine(engine: Engine, workers: number): Promise<EngineInstance> {
    const { directory, baseURL, profileDirectory } = this
    const taskQueue = `${engine.name}-${workers}`
    const settings = { directory, baseURL, apiKey: 'unused', address: this.server?.address, taskQueue }
    const flags =
      profileDirectory && engine.name === 'fermata' ? ['--cpu-prof', `--cpu-prof-dir=${profileDirectory}`] : []
    const processes = []
    for (const entryPoint of workers ? ['startClient', ...Array(workers).fill('startWorker')] : ['start']) {
      const child = this.#fork('./engine-process.ts', flags)
      await child.call('start', engine.name, entryPoint, settings)
      processes.push(child)
    }
    const instance = { engine, processes, caller: processes[0] }
    this.instances.push(instance)
    return instance
  }

  async stopEngines() {
    for (const child of this.instances.splice(0).flatMap(({ processes }) => processes)) {
      await child.call('close')
      await child.stop()
    }
  }

  async stop() {
    await Promise.all(this.#children.map((child) => child.stop()))
    await this.server?.stop()
  }

  #fork(file: string, flags?: string[]): Child {
    const child = forkChild(new URL(file, import.meta.url), flags)
    this.#children.push(child)
    return child
  }
}
