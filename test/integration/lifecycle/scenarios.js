// Programs whose signals, exit, heap or native worker a test examines. Each runs in its own process.
const { getEventListeners, once } = require('node:events')
const { setTimeout: sleep } = require('node:timers/promises')
const { Worker } = require('@temporalio/worker')
const { Fermata } = require('../../../dist')
const { createWorker, createWorkerParts } = require('../../../dist/worker')
const { scriptedModel } = require('../../../dist/worker/testing')
const { buildOpsTeam } = require('../../support/ops-team')

const reportError = ({ code, message }) => process.send({ code, message })

/** Makes the native worker reject each call of `method`, by passing bytes that are not a protobuf message. */
function corruptCompletions(method) {
  const create = Worker.create.bind(Worker)
  Worker.create = async (options) => {
    const worker = await create(options)
    const complete = worker.nativeWorker[method]
    worker.nativeWorker[method] = () => complete(Buffer.from([3, 255, 255, 255]))
    return worker
  }
}

const scenarios = {
  async hostWorker({ options, effectLogPath }) {
    const fermata = await createWorkerParts({ ...options, teams: [buildOpsTeam(effectLogPath)] })
    const worker = await Worker.create({
      ...fermata.options,
      activities: {
        ...fermata.options.activities,
        repeat: async (count) => 'x'.repeat(count),
        fail: async (message) => Promise.reject(new Error(message)),
        async outlastSignal() {
          process.send('activity started')
          while (worker.getState() === 'RUNNING') await sleep(25)
          return 'finished'
        },
      },
      workflowsPath: require.resolve('./host-workflows'),
      taskQueue: options.temporal.taskQueue,
    })
    await worker.run()
    await fermata.close()
    process.send('closed')
  },

  async worker({ options, effectLogPath, corruptedMethod }) {
    if (corruptedMethod) corruptCompletions(corruptedMethod)
    const worker = await createWorker({ ...options, teams: [buildOpsTeam(effectLogPath)] })
    await worker.run()
  },

  async failingFermata({ options, effectLogPath }) {
    corruptCompletions('completeWorkflowActivation')
    const fermata = new Fermata(options)
    const team = fermata.createTeam('ops', buildOpsTeam(effectLogPath))
    await fermata.runTasks(team, [{ title: 'a' }]).catch(reportError)
    await fermata.listRuns().catch(reportError)
    await fermata.close()
    process.send('closed')
  },

  async closeOnMessage({ options, effectLogPath, runId }) {
    const fermata = new Fermata(options)
    await fermata.startTasks(fermata.createTeam('ops', buildOpsTeam(effectLogPath)), [{ title: 'a' }], { runId })
    await once(process, 'message')
    await fermata.close()
    process.send('closed')
  },

  async unawaitedRuns({ options }) {
    const fermata = new Fermata({ ...options, onProgress() {} })
    const { signal } = new AbortController()
    const startRun = async () => {
      const adapter = scriptedModel(['Done.'])
      await fermata.startAgent({ name: 'clerk', adapter }, 'Go.', { abortSignal: signal })
      return new WeakRef(adapter)
    }
    const adapters = await Promise.all(Array.from({ length: 5 }, startRun))
    setInterval(() => {
      global.gc()
      const adapterCount = adapters.filter((adapter) => adapter.deref()).length
      process.send({ adapterCount, listenerCount: getEventListeners(signal, 'abort').length })
    }, 500)
  },
}

process.on('disconnect', () => process.exit(1))
process.channel.unref()
scenarios[process.argv[2]](JSON.parse(process.argv[3]))
