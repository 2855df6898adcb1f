import { once } from 'node:events'
import { mkdirSync } from 'node:fs'
import { text } from 'node:stream/consumers'
import { spawnTree } from '../../../dist/platform/processes/spawn-tree'
import { waitUntilPasses } from '../../support/embedded-server'
import { buildSigtermIgnoringCommand, useWorkspace } from '../../support/tools'

const space = useWorkspace()
const linuxOnly = process.platform === 'linux' ? test : test.skip
beforeEach(() => mkdirSync(space.cwd))

test("a child's stdin, stdout, environment and exit code are passed through", async () => {
  const { child, terminate } = spawnTree('sh', ['-c', 'cat; echo " $NOTE"; exit 3'], { env: { NOTE: 'there' } })
  child.stdin.end('hello')
  expect(await Promise.all([text(child.stdout), once(child, 'close')])).toEqual(['hello there\n', [3, null]])
  await terminate()
})

test('a command that cannot start is rejected with the reason', () => {
  space.put('plain', '')
  expect(() => spawnTree('no-such-program', [])).toThrow('Cannot start "no-such-program": it is not on PATH')
  expect(() => spawnTree('./plain', [], { cwd: space.cwd })).toThrow('not an executable file')
  expect(() => spawnTree('sh', [], { cwd: `${space.cwd}/gone` })).toThrow(/gone is not a directory/)
})

linuxOnly.each([
  ['a group of its own', 'set -m;'],
  ['a session of its own', 'setsid'],
])('terminate() reaches a grandchild that ignores SIGTERM in %s', async (_, launcher) => {
  const { start, listSurvivors } = buildSigtermIgnoringCommand(launcher)
  const { terminate } = spawnTree('bash', ['-c', `${start} wait`], { cwd: space.cwd })
  await waitUntilPasses(() => expect(space.has('ready')).toBe(true))
  expect(listSurvivors()).not.toEqual([])
  await terminate(100)
  expect(listSurvivors()).toEqual([])
})

test('a grandchild gets the grace period even if its parent exits immediately', async () => {
  const script = `bash -c 'trap "sleep 0.2; touch cleaned; exit" TERM; touch ready; while :; do sleep 0.05; done' & wait`
  const { terminate } = spawnTree('bash', ['-c', script], { cwd: space.cwd })
  await waitUntilPasses(() => expect(space.has('ready')).toBe(true))
  await terminate(10_000)
  expect(space.has('cleaned')).toBe(true)
})

test('the tree ends when the child exits, with no call to terminate()', async () => {
  const { start, listSurvivors } = buildSigtermIgnoringCommand()
  const { child } = spawnTree('bash', ['-c', `${start} until [ -e ready ]; do sleep 0.02; done`], { cwd: space.cwd })
  await once(child, 'close')
  expect([listSurvivors(), space.has('marker')]).toEqual([[], false])
})
