// A worker in a separate process, so that it can be killed, and because jest cannot import the ACP SDK.
const { join } = require('node:path')
const { endBackendSessions } = require('../../../dist/activities/agent/drivers/external/idle-sessions')
const { createWorker } = require('../../../dist/worker')

async function main({ options, env }) {
  const acp = { kind: 'acp', command: process.execPath, args: [join(__dirname, 'acp-agent.mjs')], env }
  const hang = 'sleep 60 & echo "{\\"event\\":\\"hanging\\",\\"pid\\":$$,\\"child\\":$!}" >> "$LOG"; wait'
  const gate = ({ toolName, input }) => ({
    action: toolName === 'backend_start' || input.title === 'Delete /tmp' ? 'allow' : 'deny',
  })
  const agents = [
    { name: 'coder', systemPrompt: 'Be careful.', backend: acp },
    { name: 'gated', backend: acp, onToolCall: gate },
    { name: 'trusted', backend: { ...acp, permission: 'auto-approve' } },
    { name: 'barred', backend: { ...acp, permission: 'reject' } },
    { name: 'picky', backend: { ...acp, permission: ({ rawInput }) => rawInput.path === '/tmp' } },
    { name: 'shouter', backend: { kind: 'process', command: 'tr', args: ['a-z', 'A-Z'] } },
    { name: 'sleeper', backend: { kind: 'process', command: 'sh', args: ['-c', hang], env } },
    { name: 'writer' },
  ]
  const worker = await createWorker({ ...options, teams: [{ name: 'mixed', agents }] })
  process.on('disconnect', () => process.exit(1))
  process.on('message', (runId) => endBackendSessions(runId))
  process.send('ready')
  await worker.run()
}

main(JSON.parse(process.argv[2]))
