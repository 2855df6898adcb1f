// A client of the embedded server in a separate process. It reports the server that it joined, and exits when its
// parent disconnects.
const { joinEmbeddedServer } = require('../../../dist/worker/embedded-server/join-server')

process.on('disconnect', () => {})
joinEmbeddedServer({ dataDir: process.argv[2] }).then(({ address }) => {
  process.send({ address, modules: Object.keys(require.cache) })
})
