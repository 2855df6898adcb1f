// An agent on the ACP SDK. Keywords in the prompt select its actions, which it logs to the file at LOG.
import { spawn } from 'node:child_process'
import { appendFileSync } from 'node:fs'
import { Readable, Writable } from 'node:stream'
import * as acp from '@agentclientprotocol/sdk'

const log = (entry) => appendFileSync(process.env.LOG, `${JSON.stringify({ pid: process.pid, ...entry })}\n`)
let capabilities

async function prompt({ params: { sessionId, prompt }, client }) {
  const [{ text }] = prompt
  const sendUpdate = (update) => client.notify('session/update', { sessionId, update })
  const sendText = (text) => sendUpdate({ sessionUpdate: 'agent_message_chunk', content: { type: 'text', text } })
  log({ event: 'prompt', text, capabilities, env: process.env })

  async function requestPermission(path) {
    const details = { title: `Delete ${path}`, kind: 'delete', rawInput: { path }, locations: [{ path }] }
    await sendUpdate({ sessionUpdate: 'tool_call', toolCallId: path, ...details })
    const kinds = ['allow_always', 'reject_always', 'reject_once', ...(path === '/always' ? [] : ['allow_once'])]
    const options = kinds.map((kind) => ({ kind, name: kind, optionId: kind }))
    const toolCall = { toolCallId: path }
    const { outcome } = await client.request('session/request_permission', { sessionId, toolCall, options })
    log({ event: outcome.optionId })
    return `${path}: ${outcome.optionId}. `
  }

  await sendUpdate({ sessionUpdate: 'usage_update', used: 100, size: 1000 })
  const paths = [...text.matchAll(/^delete (\S+)/gm)].map(([, path]) => path)
  for (const answer of await Promise.all(paths.map(requestPermission))) await sendText(answer)
  if (text.includes('hang')) {
    log({ event: 'hanging', child: spawn('sleep', ['60']).pid })
    await new Promise(() => {})
  }
  if (text.includes('disconnect')) process.kill(process.pid, 'SIGKILL')
  if (text.includes('throw')) throw new Error('No quota')
  if (text.includes('crash')) {
    console.error(`bad token ${process.env.TOKEN}`)
    process.exit(3)
  }
  await sendUpdate({ sessionUpdate: 'usage_update', used: 130, size: 1000 })
  await sendText('Done.')
  return { stopReason: /stop with (\w+)/.exec(text)?.[1] ?? 'end_turn' }
}

acp
  .agent({ name: 'test-agent' })
  .onRequest('initialize', ({ params }) => {
    capabilities = params.clientCapabilities
    return { protocolVersion: acp.PROTOCOL_VERSION }
  })
  .onRequest('session/new', () => ({ sessionId: 'only' }))
  .onRequest('session/prompt', prompt)
  .connect(acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)))
