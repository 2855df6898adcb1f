// With no timings cached, as on a fresh machine, jest goes by file size, and could leave a slow file for last.
const Sequencer = require('@jest/test-sequencer').default

const SLOWEST_FILES = /\/(chaos|packaging|embedded-server|lifecycle)\/|cli\/(runs|terminal)/

module.exports = class extends Sequencer {
  sort(tests) {
    return super.sort(tests).toSorted((a, b) => SLOWEST_FILES.test(b.path) - SLOWEST_FILES.test(a.path))
  }
}
