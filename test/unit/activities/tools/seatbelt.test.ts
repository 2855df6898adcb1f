// Seatbelt exists only on macOS. These tests check the command line and profile that the real library generates.
import { execFileSync } from 'node:child_process'
import { split } from 'shlex'
import { useWorkspace } from '../../../support/tools'

const space = useWorkspace()

function buildInvocation(commandLine: string[]) {
  const script = `
    const { resolveSandboxPolicy } = require('../../../../dist/activities/tools/shell/sandbox-policy')
    const { buildSeatbeltCommand } = require('../../../../dist/activities/tools/shell/seatbelt')
    const { commandLine, cwd, dataDir, root } = JSON.parse(process.argv[1])
    resolveSandboxPolicy({ workspace: cwd, dataDir, abortSignal: AbortSignal.any([]) }, []).then((policy) =>
      console.log(buildSeatbeltCommand(commandLine, policy, { cwd, temporaryDirectory: root + '/tmp' })[3]))`
  const argument = JSON.stringify({ ...space, commandLine })
  const words = split(String(execFileSync(process.execPath, ['-e', script, argument], { cwd: __dirname })))
  const [, , profile, ...sandboxedCommand] = words.slice(words.indexOf('/usr/bin/sandbox-exec'))
  return { profile, sandboxedCommand }
}

/** In a profile, the last rule that matches wins. */
function isAllowed(profile: string, operation: string, path: string): boolean {
  const rules = profile.split(/\n(?=\()/).filter((rule) => rule.split(/[\s)]/)[1] === operation)
  const matchesPath = (rule: string) =>
    rule.startsWith(`(allow ${operation})`) ||
    [...rule.matchAll(/\(subpath "(.*?)"\)/g)].some(([, directory]) => `${path}/`.startsWith(`${directory}/`))
  return rules.findLast(matchesPath)?.startsWith('(allow') ?? false
}

test('the profile allows cwd, and denies the network, user data, dotenv files and data directories', () => {
  for (const path of ['.env', 'app/.fermata/db']) space.put(path, '')
  const { profile } = buildInvocation(['true'])
  const getAccess = (path: string) => ['file-read*', 'file-write*'].map((each) => isAllowed(profile, each, path))

  expect(profile).toContain('(deny default')
  expect(profile).not.toMatch(/\(allow network|procargs/)
  expect(getAccess(`${space.cwd}/file`)).toEqual([true, true])
  expect(getAccess(`${space.root}/tmp/file`)).toEqual([true, true])
  expect(getAccess('/usr/bin/env')).toEqual([true, false])
  for (const path of [`${space.cwd}/.env`, `${space.cwd}/app/.fermata/db`, space.dataDir, '/Users/a/.ssh', __filename])
    expect([path, ...getAccess(path)]).toEqual([path, false, false])
})

test('the sandboxed command starts in cwd with its arguments intact', () => {
  space.put('file', '')
  const argument = `it's "$HOME" \\ !\n\`id\``
  const [program, ...args] = buildInvocation(['sh', '-c', 'pwd; printf %s "$0"', argument]).sandboxedCommand
  expect(String(execFileSync(program, args))).toBe(`${space.cwd}\n${argument}`)
})
