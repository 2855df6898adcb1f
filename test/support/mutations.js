// Mutations: deliberate engine bugs, applied in one process, to show that the chaos test detects them. Each replaces
// functions with `patch`, and calls `reportRun` whenever a replacement differs from the original.
const { registerHooks } = require('node:module')
const { join } = require('node:path')
const { pathToFileURL } = require('node:url')

const DIST_URL = pathToFileURL(join(__dirname, '../../dist/')).href

/** Only an ES module's own code can reassign its exports, so this appends an accessor for each exported function. */
function appendExportAccessors(url, context, nextLoad) {
  const loaded = nextLoad(url, context)
  if (!url.startsWith(DIST_URL) || loaded.format !== 'module') return loaded
  const source = String(loaded.source)
  const accessors = [...source.matchAll(/^export (?:async )?function\*? (\w+)/gm)].map(
    ([, name]) => `get ${name}() { return ${name} }, set ${name}(replacement) { ${name} = replacement }`,
  )
  return { ...loaded, source: `${source}\nexport const exportAccessors = { ${accessors.join(', ')} }` }
}

/** Returns a module's exports. Its functions are writable if it was loaded after `appendExportAccessors` was registered. */
function loadModule(path) {
  const namespace = require(`../../dist/${path}`)
  return Object.create(namespace, Object.getOwnPropertyDescriptors(namespace.exportAccessors ?? {}))
}

const WORKER_MUTATIONS = {
  'forget intents'(patch, reportRun) {
    patch(loadModule('common/conversation/transcript').Transcript.prototype, 'apply', (apply, step, resolveOutput) =>
      ['intent', 'withdrawn'].includes(step.type) ? reportRun() : apply(step, resolveOutput),
    )
  },
  'ignore gates'(patch, reportRun) {
    patch(loadModule('common/protocol/approvals'), 'isToolGated', (isToolGated, ...parameters) => {
      if (isToolGated(...parameters)) reportRun()
      return false
    })
  },
  'lose mail on recovery'(patch, reportRun) {
    const recovered = new WeakSet()
    patch(
      loadModule('activities/agent/checkpoint/transcript-cache').TranscriptCache.prototype,
      'readVerifiedSteps',
      async (read, ...parameters) => {
        const steps = await read(...parameters)
        for (const step of steps.slice(1)) recovered.add(step)
        return steps
      },
    )
    patch(loadModule('common/conversation/transcript').Transcript.prototype, 'apply', (apply, step, resolveOutput) =>
      step.type === 'mail' && recovered.has(step) ? reportRun() : apply(step, resolveOutput),
    )
  },
  'publish twice on recovery'(patch, reportRun) {
    patch(
      loadModule('activities/agent/drivers/drivers').DRIVERS.code,
      'listHandlerResults',
      (listHandlerResults, activityContext) => {
        const handlings = listHandlerResults(activityContext)
        if (activityContext.input.frame.length === 0 || handlings.length === 0) return handlings
        reportRun()
        return handlings.map((handling) => ({
          ...handling,
          publications: handling.publications.flatMap((each) => (each.act === 'write' ? [each] : [each, each])),
        }))
      },
    )
  },
  'save nothing'(patch, reportRun) {
    patch(
      loadModule('activities/agent/checkpoint/checkpoint-writer').CheckpointWriter.prototype,
      'send',
      function (send) {
        reportRun()
        this.snapshot = async () => undefined
        return send()
      },
    )
  },
  'let a late heartbeat erase an intent'(patch, reportRun) {
    patch(
      loadModule('activities/agent/checkpoint/checkpoint-writer').CheckpointWriter.prototype,
      'canRecordIntent',
      (canRecordIntent, length) => {
        if (!canRecordIntent(length)) reportRun()
        return true
      },
    )
  },
  'repeat effects in a fallback'(patch, reportRun) {
    const { TAKEOVER_EPOCH } = loadModule('common/protocol/agent-activity')
    patch(
      loadModule('activities/agent/tool-calls/uncertainty'),
      'resolveUncertainty',
      (resolveUncertainty, activityContext, ready) => {
        if (!activityContext.recoveryEpoch || activityContext.recoveryEpoch !== TAKEOVER_EPOCH)
          return resolveUncertainty(activityContext, ready)
        reportRun()
        return resolveUncertainty({ ...activityContext, recoveryEpoch: undefined }, ready)
      },
    )
  },
  'run calls out of order'(patch, reportRun) {
    patch(loadModule('activities/agent/tool-calls/run-calls'), 'runCalls', (runCalls, activityContext) => {
      if (activityContext.transcript.openCalls.length > 1) reportRun()
      const { tools } = activityContext.agent
      for (const [name, tool] of tools) tools.set(name, { ...tool, parallel: true })
      return runCalls(activityContext)
    })
  },
}

/** These apply to the process that holds the client. That is jest, which runs no module hooks, so they patch methods. */
const CLIENT_MUTATIONS = {
  'fork despite possible effects'(patch, reportRun) {
    const { listEffects } = loadModule('history/views/run-effects')
    const forkedHandles = new WeakSet()
    patch(loadModule('client/run-handle').RunHandle.prototype, 'fork', function (fork, options) {
      forkedHandles.add(this)
      return fork(options)
    })
    patch(loadModule('client/run-handle').RunHandle.prototype, 'source', async function (readSource, ...parameters) {
      const source = await readSource(...parameters)
      if (!forkedHandles.has(this)) return source
      const conversations = new Map(
        [...source.projection.conversations].map(([id, { runningEffectScope, lostEffectScope, ...frame }]) => [
          id,
          frame,
        ]),
      )
      const projection = Object.create(source.projection, {
        conversations: { value: conversations },
        hasDiscardedRecord: { value: false },
      })
      if ((await listEffects({ ...source, projection })).length < (await listEffects(source)).length) reportRun()
      return { ...source, projection }
    })
  },
}

const MUTATIONS = { ...WORKER_MUTATIONS, ...CLIENT_MUTATIONS }

/**
 * Calls `onFirstRun` when the mutation first changes behaviour. Returns a function that restores the originals.
 * A worker mutation must be applied before the process loads anything from dist/.
 */
function applyMutation(name, onFirstRun) {
  if (!Object.hasOwn(MUTATIONS, name)) throw new Error(`There is no mutation "${name}"`)
  if (Object.hasOwn(WORKER_MUTATIONS, name)) registerHooks({ load: appendExportAccessors })
  const restorers = []
  const patch = (target, key, replacement) => {
    const original = target?.[key]
    if (typeof original !== 'function') throw new Error(`The mutation "${name}" patches "${key}", which does not exist`)
    const patched = function (...parameters) {
      return replacement.call(this, original.bind(this), ...parameters)
    }
    if (!Object.hasOwn(target, key) || !Reflect.set(target, key, patched))
      throw new Error(`The mutation "${name}" patches "${key}", which is read-only`)
    restorers.push(() => Reflect.set(target, key, original))
  }
  let runCount = 0
  MUTATIONS[name](patch, () => {
    if (runCount++ === 0) onFirstRun()
  })
  return () => {
    for (const restore of restorers) restore()
  }
}

module.exports = {
  applyMutation,
  MUTATION_NAMES: Object.keys(MUTATIONS),
  CLIENT_MUTATIONS: Object.keys(CLIENT_MUTATIONS),
}
