// Jest's Node environment, in which Temporal workers reuse workflow threads. A new thread spends about half a second
// of CPU time loading the SDK, and most tests start a worker. Each worker still gets a new sandbox in its thread.
const { EventEmitter } = require('node:events')
const workerThreads = require('node:worker_threads')
const { TestEnvironment } = require('jest-environment-node')

const NativeThread = workerThreads.Worker
const TERMINATED_EXIT_CODE = 1
const idleThreads = new Set()

/** Has the members of a thread that the SDK uses. `terminate()` returns the thread to the pool. */
class PooledThread extends EventEmitter {
  #thread

  constructor(path) {
    super()
    this.#thread = idleThreads.values().next().value ?? new NativeThread(path)
    idleThreads.delete(this.#thread)
    this.#thread.removeAllListeners('exit').ref()
    for (const event of ['message', 'error', 'exit']) this.#thread.on(event, (value) => this.emit(event, value))
  }

  postMessage(message) {
    this.#thread.postMessage(message)
  }

  async terminate() {
    const thread = this.#thread
    for (const event of ['message', 'error', 'exit']) thread.removeAllListeners(event)
    thread.on('exit', () => idleThreads.delete(thread)).unref()
    idleThreads.add(thread)
    this.emit('exit', TERMINATED_EXIT_CODE)
    return TERMINATED_EXIT_CODE
  }
}

workerThreads.Worker = new Proxy(NativeThread, {
  construct: (_, [path, options]) =>
    `${path}`.endsWith('workflow-worker-thread.js') ? new PooledThread(path) : new NativeThread(path, options),
})

module.exports = TestEnvironment
