import { execFileSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import fc from 'fast-check'
import { verifyRun } from '../../../dist'
import { computeChainHashes } from '../../../dist/client/verify/hash-chain'
import { buildEntryRecords } from '../../../dist/client/verify/records'
import { joinParts, replaceBlocksWithRefs } from '../../../dist/common/protocol/call-records'
import { RequestHasher } from '../../../dist/common/protocol/request-hash'
import { buildExportSource } from '../../../dist/history/reader/export-reader'
import { readJsonFixture } from '../../support/format-1'

const SEEDED = { seed: 8, numRuns: 100 }
const buildMessage = (text): any => ({ role: 'user', content: [{ type: 'text', text }] })

test('an invalid export or head is named in the error', async () => {
  const goal = readJsonFixture('histories/goal.json')
  const bare = { format: 'fermata-run', version: 1 }
  for (const value of [null, { events: [] }, bare, { ...goal, version: 2 }, { ...goal, marks: 7 }]) {
    await expect(verifyRun(value)).rejects.toMatchObject({ code: 'INVALID_EXPORT' })
    await expect(buildExportSource(value)).rejects.toMatchObject({ code: 'INVALID_EXPORT' })
  }
  for (const options of [{ head: '' }, { head: 'abc' }, { head: null }, 'a'.repeat(64)] as any[])
    await expect(verifyRun(goal, options)).rejects.toMatchObject({ code: 'INVALID_INPUT' })
})

test("verifying leaves no handler or hook in the caller's process", () => {
  const script = `
    const state = () => [process.listenerCount('unhandledRejection'), Error.prepareStackTrace?.name]
    const before = state()
    require('../../../dist').verifyRun(require('../../fixtures/format-1/histories/failed.json'))
      .then(({ executions }) => console.log(JSON.stringify({ executions, before, after: state() })))`
  const { executions, before, after } = JSON.parse(
    `${execFileSync(process.execPath, ['-e', script], { cwd: __dirname })}`,
  )
  expect([executions, after]).toEqual([1, before])
})

test('the chain covers entries and steps of unknown types', async () => {
  const computeHead = async (inEntry, inStep) => {
    const began = { type: 'stretch_began', frame: { id: 'a:1', length: 0 }, add: [{ type: 'new', value: inStep }] }
    return computeChainHashes(
      await buildEntryRecords([{ type: 'new', value: inEntry }, began] as any, undefined as any),
    ).at(-1)
  }
  expect(
    new Set(await Promise.all([computeHead(1, 1), computeHead(1, 1), computeHead(2, 1), computeHead(1, 2)])).size,
  ).toBe(3)
})

describe('the hash of a request', () => {
  const text = fc.tuple(
    fc.string({ unit: 'binary' }),
    fc.constantFrom(0, 32_767, 70_000),
    fc.string({ unit: 'binary' }),
  )
  const texts = fc.array(
    text.map(([start, length, end]) => start + 'x'.repeat(length) + end),
    { maxLength: 5 },
  )
  const buildRequest = (messages) => ({ model: 'm', system: 's', tools: [], messages })
  const hashWithoutCache = (request) => new RequestHasher(createHash).hashRequest(structuredClone(request))

  test('does not depend on what was hashed before', () => {
    const hasher = new RequestHasher(createHash)
    const property = fc.property(texts, (all) => {
      const request = buildRequest([])
      for (const each of all) {
        // Mail does this when it is appended to the last message.
        if (each.length % 3 === 0) request.messages.pop()
        request.messages.push(buildMessage(each))
        expect(hasher.hashRequest(request)).toBe(hashWithoutCache(request))
      }
    })
    fc.assert(property, SEEDED)
  })

  test('changes with any character of any part', () => {
    const hasher = new RequestHasher(createHash)
    const long = '😀'.repeat(40_000).concat('!')
    const request = buildRequest([buildMessage(long)])
    const boundary = long.length - 32_768
    const property = fc.property(fc.oneof(fc.nat(long.length - 1), fc.constantFrom(boundary - 1, boundary)), (at) => {
      const changed = long.slice(0, at) + String.fromCharCode(long.charCodeAt(at) + 1) + long.slice(at + 1)
      expect(hasher.hashRequest(buildRequest([buildMessage(changed)]))).not.toBe(hasher.hashRequest(request))
    })
    fc.assert(property, SEEDED)
    const changes = [{}, { model: 'n' }, { system: 't' }, { tools: [{ name: 'a' }] }, { messages: [] }] as any[]
    expect(new Set(changes.map((change) => hasher.hashRequest({ ...request, ...change }))).size).toBe(changes.length)
  })

  test('hashes only new content, also in another task that references the same answer', () => {
    let hashed = 0
    const hasher = new RequestHasher((algorithm) => ({
      update(input) {
        hashed += input.length
        return createHash(algorithm).update(input)
      },
    }))
    const countHashedBytes = (request) => {
      hashed = 0
      hasher.hashRequest(request)
      return hashed
    }
    const answer = Array.from({ length: 200_000 }, (_, index) => index).join()
    const tools = [{ name: 'a', description: 'd'.repeat(50_000), inputSchema: {} }]
    const messages = [
      buildMessage(`# Task: one\n\n${answer}`),
      ...Array.from({ length: 1000 }, () => buildMessage('Go on.')),
    ]
    expect(countHashedBytes({ model: 'm', tools, messages })).toBeGreaterThan(answer.length)
    messages.push(buildMessage('Next.'))
    expect(countHashedBytes({ model: 'm', tools, messages })).toBeLessThan(400)
    expect(
      countHashedBytes({ model: 'm', tools, messages: [buildMessage(`# Task: another\n\n${answer}`)] }),
    ).toBeLessThan(40_000)
  })
})

test('a text that references earlier blocks is rebuilt exactly without storing them again', () => {
  const block = fc.string({ minLength: 40, maxLength: 60, unit: 'binary' })
  const property = fc.property(fc.array(fc.tuple(fc.string(), block, fc.boolean())), (rows) => {
    const view = rows.map(([, text]) => buildMessage(text))
    const text = rows.map(([lead, quoted, isQuoted]) => (isQuoted ? lead + quoted : lead)).join('')
    const parts = replaceBlocksWithRefs(text, view, new Set(view))
    expect(joinParts(parts, view)).toBe(text)
    expect(parts.filter(Array.isArray)).toHaveLength(rows.filter(([, , isQuoted]) => isQuoted).length)
  })
  fc.assert(property, SEEDED)
})
