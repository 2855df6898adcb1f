// The smallest script: it starts the embedded server, makes one scripted model call, and exits.
import { Fermata } from '../../dist/index.js'
import { scriptedModel } from '../../dist/worker/testing/index.js'

const fermata = new Fermata({ dataDir: process.argv[2] })
fermata.runAgent({ name: 'greeter', adapter: scriptedModel(['Hello.']) }, 'Hi.').then(({ output }) => {
  if (output !== 'Hello.') process.exitCode = 1
  return fermata.close()
})
