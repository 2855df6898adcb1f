import config from '../../jest.config.js'

// The default setup file is omitted, because it removes every key from the environment.
export default {
  transform: config.projects[0].transform,
  rootDir: '../..',
  testMatch: ['<rootDir>/test/live/*.live.ts'],
  testTimeout: 300_000,
}
