import { execFileSync, spawn } from 'node:child_process'
import { existsSync, readdirSync, readFileSync, utimesSync } from 'node:fs'
import { createServer } from 'node:http'
import { dirname, join } from 'node:path'
import { listenOnLoopback } from '../../../dist/worker/embedded-server/ports'
import { findTemporalBinary } from '../../../dist/worker/embedded-server/temporal-binary'
import { afterTest, createTempDirectory, setEnv, waitUntilPasses, writeScript } from '../../support/embedded-server'

const realPath = process.env.PATH
let scratch: string
let bin: string
let cached: string
let progress: jest.SpyInstance

beforeEach(() => {
  scratch = createTempDirectory()
  bin = join(scratch, 'bin')
  cached = join(scratch, 'cache/fermata/temporal-1.7.0/temporal')
  // PATH contains only these, so that no test finds a real temporal or micromamba.
  for (const tool of ['tar', 'gzip', 'mkdir']) writeScript(join(bin, tool), `PATH='${realPath}' exec ${tool} "$@"`)
  setEnv({ TEMPORAL_CLI: '', PATH: bin, XDG_CACHE_HOME: join(scratch, 'cache') })
  progress = jest.spyOn(process.stderr, 'write').mockReturnValue(true)
  afterTest(() => progress.mockRestore())
})

async function startDownloadServer() {
  const program = writeScript(join(scratch, 'release/temporal'), 'echo downloaded')
  const archive = execFileSync('tar', ['-czf', '-', '-C', dirname(program), 'temporal'], { stdio: 'pipe' })
  const service = { downloadUrl: '', requests: [] as string[], archive, status: 200, stall: false }
  const server = createServer((request, response) => {
    service.requests.push(request.url!)
    response.writeHead(service.status, { connection: 'close' })
    if (request.url !== '/archive') {
      response.end(JSON.stringify({ archiveUrl: `${service.downloadUrl}/archive`, fileToExtract: 'temporal' }))
    } else if (service.stall) response.write(archive.subarray(0, 20))
    else response.end(service.archive)
  })
  service.downloadUrl = `http://127.0.0.1:${await listenOnLoopback(server)}`
  afterTest(() => server.close())
  return service
}

const getOutput = (program: string) => execFileSync(program, { encoding: 'utf8' }).trim()

test('prefers TEMPORAL_CLI, then PATH, then the cache', async () => {
  writeScript(cached, '')
  expect(await findTemporalBinary()).toBe(cached)
  const onPath = writeScript(join(bin, 'temporal'), '')
  expect(await findTemporalBinary()).toBe(onPath)
  const configured = writeScript(join(scratch, 'mine'), '')
  setEnv({ TEMPORAL_CLI: configured })
  expect(await findTemporalBinary()).toBe(configured)
  expect(progress).not.toHaveBeenCalled()
})

test.each(['missing', 'bin'])(
  'an invalid TEMPORAL_CLI (%s) is an error even when PATH has the program',
  async (name) => {
    writeScript(join(bin, 'temporal'), '')
    setEnv({ TEMPORAL_CLI: join(scratch, name) })
    await expect(findTemporalBinary()).rejects.toThrow(/TEMPORAL_CLI is ".*", which is not an executable file\. Set it/)
  },
)

test('installs the pinned version with micromamba, passing proxy variables but no keys', async () => {
  const environmentPath = join(scratch, 'seen')
  writeScript(
    join(bin, 'micromamba'),
    `echo "$* proxy=$HTTPS_PROXY key=$OPENAI_API_KEY." > '${environmentPath}'
     while [ "$1" != --prefix ]; do shift; done
     mkdir -p "$2/bin"; printf '#!/bin/sh\\necho conda' > "$2/bin/temporal"`,
  )
  setEnv({ HTTPS_PROXY: 'http://proxy.invalid', OPENAI_API_KEY: 'sk-secret' })
  expect(getOutput(await findTemporalBinary())).toBe('conda')
  expect(readFileSync(environmentPath, 'utf8')).toContain(
    'conda-forge temporalio-cli=1.7.0 proxy=http://proxy.invalid key=.',
  )
})

test("a failed install reports micromamba's error and the manual steps", async () => {
  writeScript(join(bin, 'micromamba'), 'echo no route to the channel >&2; exit 1')
  await expect(findTemporalBinary()).rejects.toMatchObject({
    code: 'TEMPORAL_INSTALL_FAILED',
    message: expect.stringMatching(/no route to the channel.*set TEMPORAL_CLI/s),
  })
})

test('concurrent callers share one download', async () => {
  const service = await startDownloadServer()
  const found = await Promise.all([1, 2, 3].map(() => findTemporalBinary(service)))
  expect(found).toEqual([cached, cached, cached])
  expect(getOutput(cached)).toBe('downloaded')
  expect(service.requests).toEqual([
    expect.stringMatching(/^\/cli\/v1\.7\.0\?arch=(amd|arm)64&platform=(linux|darwin)&format=tar\.gz$/),
    '/archive',
  ])
  expect(progress.mock.calls).toEqual([[expect.stringContaining('Installing the Temporal CLI 1.7.0')]])
})

test('a rejected or truncated download leaves nothing in the cache', async () => {
  const service = await startDownloadServer()
  service.status = 503
  await expect(findTemporalBinary(service)).rejects.toThrow('HTTP 503')
  service.status = 200
  service.archive = service.archive.subarray(0, 60)
  await expect(findTemporalBinary(service)).rejects.toMatchObject({ code: 'TEMPORAL_INSTALL_FAILED' })
  expect(readdirSync(dirname(cached))).toEqual([])
})

test('the next install removes the files of a killed install', async () => {
  const service = await startDownloadServer()
  service.stall = true
  const script = 'require(process.argv[1]).findTemporalBinary({ downloadUrl: process.argv[2] })'
  const module = require.resolve('../../../dist/worker/embedded-server/temporal-binary')
  const installer = spawn(process.execPath, ['-e', script, module, service.downloadUrl], { env: process.env })
  await waitUntilPasses(() => expect(service.requests).toContain('/archive')).finally(() => installer.kill('SIGKILL'))
  await waitUntilPasses(() => expect(installer.signalCode).toBe('SIGKILL'))
  expect(existsSync(cached)).toBe(false)

  // Backdates the killed installer's lock, to avoid waiting for it to expire.
  utimesSync(`${cached}.lock`, 0, 0)
  service.stall = false
  expect(getOutput(await findTemporalBinary(service))).toBe('downloaded')
  expect(readdirSync(dirname(cached))).toEqual(['temporal'])
})
