#!/usr/bin/env node
// Runs `fermata init` from the copy of Fermata that this package bundles, so the two always match.
import { spawnSync } from 'node:child_process'
import { join } from 'node:path'

const fermata = `--package=file:${join(import.meta.dirname, 'fermata-agents.tgz')}`
const args = ['exec', '--yes', fermata, '--', 'fermata', 'init', ...process.argv.slice(2)]
// On Windows npm starts only through a shell, which splits unquoted words.
const shell = process.platform === 'win32'
const { status, error } = spawnSync('npm', shell ? args.map((arg) => `"${arg}"`) : args, { stdio: 'inherit', shell })
if (error) console.error(`Error: npm could not start (${error.message}).`)
process.exit(status ?? 1)
