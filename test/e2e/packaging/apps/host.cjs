// An application's own Temporal worker, which runs a workflow of its own and a Fermata team.
module.exports = async function host(imported) {
  const { Client, Worker, FermataClient, createWorkerParts, scriptedModel, workflowsPath } = imported
  const taskQueue = `own-${process.pid}`
  const teams = [{ name: 'desk', agents: [{ name: 'clerk', adapter: scriptedModel(['Filed.']) }] }]
  const { options, close } = await createWorkerParts({ teams })
  const activities = { ...options.activities, hello: async (name) => `Hello, ${name}` }
  const worker = await Worker.create({ ...options, activities, workflowsPath, taskQueue })
  const fermata = new FermataClient({ temporal: { taskQueue } })
  const temporal = new Client({ connection: options.connection, namespace: options.namespace })
  await worker.runUntil(async () => {
    const greeting = await temporal.workflow.execute('greet', { workflowId: taskQueue, taskQueue, args: ['you'] })
    const { taskResults } = await fermata.runTasks('desk', [{ title: 'File it' }])
    console.log(JSON.stringify([greeting, taskResults.get('task-1').output]))
  })
  await Promise.all([fermata.close(), close()])
}
