import type { FermataOptions } from '../../dist/index.js'
import { createWorker } from '../../dist/worker/index.js'
import { getProcessCpuMs, serveMethods } from '../harness/child.ts'
import { TEAM } from './timestamp-model.ts'

serveMethods({
  start: (options: FermataOptions) => createWorker({ ...options, teams: [TEAM] }).then(() => process.pid),
  cpuMs: getProcessCpuMs,
})
