import { join } from 'node:path'

// Every Node process that a test starts inherits this, and so compiles the SDKs only once.
process.env.NODE_COMPILE_CACHE ??= join(import.meta.dirname, 'node_modules/.cache/node-compile-cache')

const SUPPORT = '<rootDir>/test/support/jest'

const defineProject = (name, options) => ({
  displayName: name,
  roots: [`<rootDir>/test/${name}`],
  testMatch: ['**/*.test.ts'],
  transform: { '\\.ts$': ['@swc/jest', { jsc: { target: 'es2024' } }] },
  setupFiles: [`${SUPPORT}/clean-environment.ts`],
  ...options,
})

const withServer = {
  globalSetup: `${SUPPORT}/global-setup.js`,
  globalTeardown: `${SUPPORT}/global-teardown.js`,
  testEnvironment: `${SUPPORT}/environment.js`,
}

export default {
  projects: [defineProject('unit'), ...['integration', 'e2e', 'chaos'].map((name) => defineProject(name, withServer))],
  testSequencer: `${SUPPORT}/sequencer.js`,
  testTimeout: 60_000,
  // Tests spend part of their time waiting. More workers than this starve the heartbeats of two cores.
  maxWorkers: 3,
  // Jest retains each file's modules, so a worker's garbage collections get slower with every file.
  workerIdleMemoryLimit: '700MB',
}
