// Starts the Temporal server that the test files share, and passes its addresses in SHARED_TEMPORAL_SERVER.
const { mkdtempSync, rmSync } = require('node:fs')
const { tmpdir } = require('node:os')
const { join } = require('node:path')
const { spawnSupervised } = require('../../../dist/platform/processes/spawn-tree')
const { choosePorts, LOOPBACK } = require('../../../dist/worker/embedded-server/ports')
const { DYNAMIC_CONFIG, SHORT_LIVED_SERVER_CONFIG } = require('../../../dist/worker/embedded-server/server-flags')
const { findTemporalBinary } = require('../../../dist/worker/embedded-server/temporal-binary')

module.exports = async function startSharedServer() {
  const binary = await findTemporalBinary()
  const directory = mkdtempSync(join(tmpdir(), 'fermata-shared-server-'))
  const { port, uiPort, httpPort } = await choosePorts([])
  const { child, terminate } = spawnSupervised(binary, [
    ...['server', 'start-dev', '--db-filename', join(directory, 'temporal.db'), '--ip', LOOPBACK],
    ...[`--port=${port}`, `--ui-port=${uiPort}`, `--http-port=${httpPort}`],
    // No test kills this server, so its commits need no fsync.
    ...['--sqlite-pragma=journal_mode=WAL', '--sqlite-pragma=synchronous=OFF'],
    // The server deletes a run only after it has acknowledged the run's internal tasks.
    ...Object.entries({ ...DYNAMIC_CONFIG, ...SHORT_LIVED_SERVER_CONFIG }).map(
      ([key, value]) => `--dynamic-config-value=${key}=${JSON.stringify(value)}`,
    ),
  ])
  globalThis.stopSharedServer = async () => {
    await terminate(0)
    rmSync(directory, { recursive: true })
  }
  await new Promise((resolve, reject) => {
    let output = ''
    child.stderr.on('data', (data) => (output = (output + data).slice(-10_000)))
    child.stdout.on('data', (data) => /Server: +\S+:\d+/.test(data) && resolve())
    child.on('close', () => reject(new Error(`The shared Temporal server (${binary}) exited: ${output}`)))
  })
  process.env.SHARED_TEMPORAL_SERVER = JSON.stringify({
    address: `${LOOPBACK}:${port}`,
    uiUrl: `http://${LOOPBACK}:${uiPort}`,
    httpUrl: `http://${LOOPBACK}:${httpPort}`,
  })
}
