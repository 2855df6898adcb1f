// Installs the other engines the first time, and again whenever their pinned versions change.
import { type StdioOptions, spawnSync } from 'node:child_process'

const runNpm = (command: string, stdio: StdioOptions) =>
  spawnSync(`npm ${command}`, { cwd: import.meta.dirname, shell: true, stdio }).status

if (runNpm('ls', 'ignore') !== 0) process.exitCode = runNpm('ci', 'inherit') ?? 1
