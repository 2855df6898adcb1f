import { cpSync, mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { FileStore } from '../../dist'
import { exactMatchScorer, FileEvalStore, runEvalSet } from '../../dist/evaluation'
import { FIXTURE_DIRECTORY } from '../support/format-1'

const directory = mkdtempSync(join(tmpdir(), 'fermata-format-1-'))
afterAll(() => rmSync(directory, { recursive: true }))

function copyFixture(name: string): string {
  const destination = join(directory, name)
  cpSync(join(FIXTURE_DIRECTORY, name), destination, { recursive: true })
  return destination
}

test('FileStore reads its stored entries', async () => {
  const store = new FileStore(copyFixture('file-store'))
  expect(await store.get('customer')).toBe('Acme')
  expect(await store.list()).toEqual([
    { key: 'customer', value: 'Acme' },
    { key: 'operator/total', value: { amount: 154320 } },
  ])
})

test('an evaluation resumes from the records of a FileEvalStore', async () => {
  const store = new FileEvalStore(copyFixture('evaluation-store'))
  const cases = [
    { id: 'correct', input: 'a', expected: 'A' },
    { id: 'incorrect', input: 'b', expected: 'C' },
  ]
  const target = jest.fn()
  const options = { scorers: [exactMatchScorer()], store, evalRunId: 'format-1', storePayloads: 'full' as const }
  const { records } = await runEvalSet({ name: 'upper-case', version: '1', cases }, target, options)
  expect(records.map(({ caseId, score }) => [caseId, score])).toEqual([
    ['correct', 1],
    ['incorrect', 0],
  ])
  expect(target).not.toHaveBeenCalled()
})
