import { detectTruncation } from '../../../../activities/agent/context/truncation'
import { buildUserMessage } from './support'

const repeatWord = (count) => 'word '.repeat(count)
const buildReply = (block: object = { type: 'text', text: 'Yes.' }) => ({ role: 'assistant', content: [block] })
const file = { type: 'file', filename: 'a.pdf', source: { type: 'base64', data: 'AB/+'.repeat(50_000) } }

function isTruncated(messages, usage, earlierCounts: number[] = []) {
  const request = { messages, fixedTokens: 0, earlierCounts }
  return detectTruncation(request, { input_tokens: 4096, output_tokens: 1, ...usage }) !== undefined
}

test.each<[string, object[], number[]]>([
  ['a long prompt', [buildUserMessage(repeatWord(6000))], []],
  ['a long Chinese prompt', [buildUserMessage('天地玄黄'.repeat(5000))], []],
  [
    'a conversation that outgrew the window',
    [buildUserMessage(repeatWord(5000)), buildReply(), buildUserMessage(repeatWord(1000))],
    [4096],
  ],
  ['a long later message', [buildUserMessage('Go.'), buildReply(), buildUserMessage(repeatWord(9000))], [12]],
])('4,096 tokens for %s is a truncation', (_name, messages, earlierCounts) => {
  expect(isTruncated(messages, {}, earlierCounts)).toBe(true)
})

test.each<[string, object[], object, number[]?]>([
  ['an accurate count', [buildUserMessage(repeatWord(4000))], {}],
  [
    'runs of one character',
    [buildUserMessage(['a', ' ', '\n', '=', '哈'].map((char) => char.repeat(50_000)).join(''))],
    {},
  ],
  ['a file', [{ role: 'user', content: [file] }], {}],
  [
    'reasoning',
    [buildUserMessage('Go.'), buildReply({ type: 'reasoning', text: repeatWord(9000) }), buildUserMessage('Go.')],
    {},
  ],
  ['a count without its cached tokens', [buildUserMessage(repeatWord(9000))], { cache_read_tokens: 5000 }],
  [
    'a count of the uncached suffix',
    [buildUserMessage(repeatWord(9000)), buildReply(), buildUserMessage(repeatWord(4000))],
    {},
    [9000],
  ],
  ['an estimate', [buildUserMessage(repeatWord(9000))], { estimated: true }],
  ['a placeholder count', [buildUserMessage(repeatWord(9000))], { input_tokens: 1000 }],
  ['a constant count', [buildUserMessage('Go.'), buildReply(), buildUserMessage(repeatWord(9000))], {}, [4096]],
])('%s is not a truncation', (...[_name, messages, usage, earlierCounts]) => {
  expect(isTruncated(messages, usage, earlierCounts)).toBe(false)
})
