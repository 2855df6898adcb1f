// Runs one command, in a process that a test can kill.
const { LocalShellExecutor, SandboxedShellExecutor } = require('../../../dist/activities/tools/shell')

const { command, cwd, dataDir, bwrapPath } = JSON.parse(process.argv[2])
const executor = bwrapPath ? new SandboxedShellExecutor({ bwrapPath }) : new LocalShellExecutor()
executor.exec(command, { cwd, workspace: cwd, dataDir, timeoutMs: 30_000, abortSignal: new AbortController().signal })
