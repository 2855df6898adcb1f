// A worker in a separate process. With `run`, it is a script that starts that run on a private queue instead.
const parameters = JSON.parse(process.argv[2])
const { mutation } = parameters
// A mutation patches modules as they load, so it precedes the first require of the engine.
if (mutation) require('./mutations').applyMutation(mutation, () => console.log(`Mutation ran: ${mutation}`))

const { Fermata } = require('../../dist')
const { createWorker, createWorkerParts } = require('../../dist/worker')
const { buildFallbackTeam, buildCollaboratingTeam, buildOpsTeam, buildStrictTeam } = require('./ops-team')

async function main({
  effectLogPath,
  team,
  options,
  run,
  strictPolicy,
  hasTeamScenario,
  hasFallback,
  optionsModule,
  ownWorkflows,
}) {
  process.on('disconnect', () => process.exit(1))
  process.channel.unref()
  if (run) {
    const fermata = new Fermata(options)
    const handle = await fermata.startTasks(
      fermata.createTeam('ops', buildOpsTeam(effectLogPath, team)),
      run.tasks,
      run.options,
    )
    process.send('ready')
    await handle.result()
    await fermata.close()
  } else if (ownWorkflows) {
    const fermata = await createWorkerParts({ ...options, teams: [buildOpsTeam(effectLogPath, team)] })
    const worker = await require('@temporalio/worker').Worker.create({
      ...fermata.options,
      activities: { ...fermata.options.activities, hello: async (name) => `Hello, ${name}` },
      workflowsPath: ownWorkflows,
      taskQueue: options.temporal.taskQueue,
    })
    process.send('ready')
    await worker.run()
    await fermata.close()
  } else {
    const strict = strictPolicy ? [buildStrictTeam(effectLogPath, team, strictPolicy)] : []
    const collaborating = hasTeamScenario ? [buildCollaboratingTeam(effectLogPath, team)] : []
    const fallback = hasFallback ? [buildFallbackTeam(effectLogPath, team)] : []
    const extra = optionsModule ? require(optionsModule).buildOptions(effectLogPath) : { teams: [] }
    const teams = [buildOpsTeam(effectLogPath, team), ...strict, ...collaborating, ...fallback, ...extra.teams]
    const worker = await createWorker({ ...options, ...extra, teams })
    process.send('ready')
    await worker.run()
  }
}

main(parameters)
