// Bundled and minified, then run where no node_modules can be resolved.
import { FermataClient } from 'fermata-agents/client'

const client = new FermataClient({ temporal: { taskQueue: process.argv[2] } })
client
  .runTasks('desk', [{ title: 'File it' }])
  .then(({ taskResults }) => console.log(taskResults.get('task-1').output))
  .finally(() => client.close())
