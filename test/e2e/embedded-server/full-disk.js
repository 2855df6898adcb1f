// Mounts a small file system at argv[2], fills it under an open run, and prints the outcome of each call as JSON.
const { execFileSync } = require('node:child_process')
const { rmSync, writeFileSync } = require('node:fs')
const { join } = require('node:path')
const { Fermata } = require('../../../dist')
const { scriptedModel } = require('../../../dist/worker/testing')

async function main(mountPoint) {
  execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=48m', 'none', mountPoint])
  const fermata = new Fermata({ dataDir: join(mountPoint, 'data') })
  const agent = { name: 'clerk', adapter: scriptedModel(['Done.']) }
  const started = Promise.withResolvers()
  const answer = Promise.withResolvers()
  const handle = () => {
    started.resolve()
    return answer.promise
  }
  const run = await fermata.startAgent({ name: 'slow', readOnly: true, handle }, 'Go.')
  await started.promise

  const fillerPath = join(mountPoint, 'filler')
  try {
    writeFileSync(fillerPath, Buffer.alloc(64 * 2 ** 20))
  } catch (error) {
    if (error.code !== 'ENOSPC') throw error
  }
  const getCode = (call) => call.catch((error) => error).then(({ code }) => code)
  // The input is larger than the space that SQLite has allocated.
  const start = await getCode(fermata.runAgent(agent, 'x'.repeat(8_000_000)))
  const wait = await getCode(run.result())
  const { message } = await run.status().catch((error) => error)

  rmSync(fillerPath)
  answer.resolve('Done.')
  const { status } = await run.result()
  await fermata.close()
  console.log(JSON.stringify({ start, wait, message, afterwards: status.code }))
}

main(process.argv[2])
