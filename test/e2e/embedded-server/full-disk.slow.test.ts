import { execFile, spawnSync } from 'node:child_process'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { findTemporalBinary } from '../../../dist/worker/embedded-server/temporal-binary'
import { createTempDirectory } from '../../support/embedded-server'

/** The mount exists only in the namespace of the command, which needs Linux with user namespaces. */
const UNSHARE_FLAGS = ['--map-root-user', '--mount']
const canMount = spawnSync('unshare', [...UNSHARE_FLAGS, 'mount', '-t', 'tmpfs', 'none', tmpdir()]).status === 0
const testWithMount = canMount ? test : test.skip

testWithMount(
  'calls reject with DISK_FULL until disk space is available again',
  async () => {
    const env = { ...process.env, TEMPORAL_CLI: await findTemporalBinary() }
    const command = [process.execPath, join(__dirname, 'full-disk.js'), createTempDirectory()]
    const { stdout } = await promisify(execFile)('unshare', [...UNSHARE_FLAGS, ...command], { env, timeout: 100_000 })
    expect(JSON.parse(stdout)).toEqual({
      start: 'DISK_FULL',
      wait: 'DISK_FULL',
      message: expect.stringContaining('is full'),
      afterwards: 'ok',
    })
  },
  120_000,
)
