// The scripted model: Chat Completions, streamed or not, on loopback.
import { createServer, type ServerResponse } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import { LOOPBACK, listenOnLoopback } from '../../dist/worker/embedded-server/ports.js'
import { formatAnswer, listAnsweredTasks, parseScript } from '../workloads/script.ts'
import { getProcessCpuMs, serveMethods } from './child.ts'

interface Message {
  role: string
  content: string | { text: string }[]
}

type Reply = ReturnType<typeof buildReply>

const USAGE = { prompt_tokens: 100, completion_tokens: 10, total_tokens: 110 }

let modelCalls = 0

const getText = ({ content }: Message) =>
  typeof content === 'string' ? content : content.map(({ text }) => text).join('')

function buildReply(messages: Message[]) {
  const prompt = getText(messages.find(({ role }) => role === 'user') as Message)
  const { title, tool, turns, chars, delayMs } = parseScript(prompt)
  const results = messages.filter(({ role }) => role === 'tool')
  if (results.length >= turns) {
    const resultChars = results.reduce((sum, result) => sum + getText(result).length, 0)
    const content = formatAnswer(title, resultChars, listAnsweredTasks(prompt))
    return { delayMs, finish: 'stop', message: { role: 'assistant', content } }
  }
  const key = `${title}-${results.length}`
  const call = {
    id: `call_${key}`,
    type: 'function',
    function: { name: tool, arguments: JSON.stringify({ key, chars }) },
  }
  return { delayMs, finish: 'tool_calls', message: { role: 'assistant', content: null, tool_calls: [call] } }
}

function formatCompletion(commonFields: object, { message, finish: finishReason }: Reply): string {
  const choices = [{ index: 0, message, finish_reason: finishReason }]
  return JSON.stringify({ ...commonFields, object: 'chat.completion', choices, usage: USAGE })
}

function formatEventStream(commonFields: object, { message, finish: finishReason }: Reply): string {
  const delta = { ...message, tool_calls: message.tool_calls?.map((call, index) => ({ index, ...call })) }
  const events = [
    { choices: [{ index: 0, delta, finish_reason: null }] },
    { choices: [{ index: 0, delta: {}, finish_reason: finishReason }] },
    { choices: [], usage: USAGE },
  ].map((chunk) => JSON.stringify({ ...commonFields, object: 'chat.completion.chunk', ...chunk }))
  return [...events, '[DONE]'].map((event) => `data: ${event}\n\n`).join('')
}

async function respond(body: Buffer, response: ServerResponse) {
  const id = `chatcmpl-${++modelCalls}`
  try {
    const { model, messages, stream } = JSON.parse(body.toString())
    const reply = buildReply(messages)
    if (reply.delayMs) await sleep(reply.delayMs)
    response.setHeader('content-type', stream ? 'text/event-stream' : 'application/json')
    response.end((stream ? formatEventStream : formatCompletion)({ id, model, created: 0 }, reply))
  } catch (error) {
    response.writeHead(400, { 'content-type': 'application/json' })
    response.end(JSON.stringify({ error: { message: (error as Error).message } }))
  }
}

// Connections stay open while other engines run, so that none is closed during a request.
const server = createServer({ keepAliveTimeout: 3_600_000 }, (request, response) => {
  const chunks: Buffer[] = []
  request.on('data', (chunk) => chunks.push(chunk)).on('end', () => respond(Buffer.concat(chunks), response))
})

serveMethods({
  start: async () => `http://${LOOPBACK}:${await listenOnLoopback(server)}/v1`,
  counters: () => ({ modelCalls, cpuMs: getProcessCpuMs() }),
})
