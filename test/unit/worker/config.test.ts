import { z } from 'zod'
import { defineTool, Fermata } from '../../../dist'
import { buildTeam } from '../../../dist/worker/team-builder/build-team'
import { scriptedModel } from '../../../dist/worker/testing'

const adapter = scriptedModel([])
const custom = defineTool({ name: 'custom', description: '', inputSchema: z.object({}), execute: () => '' })
const listTools = (grant, options = {}) =>
  [
    ...buildTeam({ name: 't', agents: [{ name: 'a', adapter, ...grant }] }, options)
      .agents.get('a')!
      .tools.keys(),
  ].sort()

test.each([
  [{}, {}, []],
  [{ toolPreset: 'readonly' }, {}, ['file_read', 'glob', 'grep']],
  [{ toolPreset: 'readonly', tools: ['grep', 'file_write'] }, {}, ['grep']],
  [{ toolPreset: 'full', tools: ['bash'] }, {}, ['bash']],
  [{ tools: [] }, { defaultToolPreset: 'readwrite' }, []],
  [
    { disallowedTools: ['glob'], customTools: [custom] },
    { defaultToolPreset: 'readonly' },
    ['custom', 'file_read', 'grep'],
  ],
  [{ customTools: [custom], disallowedTools: ['custom'] }, {}, []],
])('the grant %j with defaults %j gives %j', (grant, options, expected) => {
  expect(listTools(grant, options)).toEqual(expected)
})

test('the coordinator gets no default tools', () => {
  expect(
    buildTeam({ name: 't', agents: [{ name: 'a', adapter }] }, { defaultToolPreset: 'readwrite' }).coordinator.tools
      .size,
  ).toBe(0)
})

test('the default key is sent to no other provider or host', () => {
  const defaults = { defaultProvider: 'openai', defaultModel: 'm', defaultApiKey: 'default-key-123456' }
  const getSecrets = (agent) =>
    buildTeam({ name: 't', agents: [{ name: 'a', ...agent }] }, defaults).agents.get('a')!.model.secrets
  expect(getSecrets({})).toEqual(['default-key-123456'])
  expect(getSecrets({ baseURL: 'http://127.0.0.1:9/v1' })).toEqual([])
  expect(() => getSecrets({ provider: 'anthropic', model: 'm' })).toThrow(/ANTHROPIC_API_KEY/)
})

test.each([
  [{ agents: [] }, /at least one agent/],
  [{ agents: [{ name: 'a', adapter, systemPromt: 'x' }] }, /agents\[0\].*systemPromt/],
  [
    {
      agents: [
        { name: 'a', adapter },
        { name: 'A', adapter },
      ],
    },
    /same name/,
  ],
  [{ agents: [{ name: 'Coordinator', adapter }] }, /planner's name/],
  [{ agents: [{ name: 'a', adapter, disallowedTools: ['file_wirte'] }] }, /"file_wirte"/],
  [{ agents: [{ name: 'a' }] }, /Agent "a".*FERMATA_MODEL/s],
  [{ agents: [{ name: 'a', adapter }], maxConcurrency: 501 }, /maxConcurrency/],
])("an invalid team is rejected with the field's name (%#)", (team: any, message) => {
  expect(() => new Fermata().createTeam('t', team)).toThrow(message)
})

test('an agent with file tools needs a declared workspace on a shared task queue', () => {
  const agents = [{ name: 'a', adapter, toolPreset: 'readonly' as const }]
  // Nothing connects until a run starts.
  const createTeamWith = (options) => () => new Fermata(options).createTeam('t', { agents })
  const temporal = { address: 'temporal.invalid:7233', taskQueue: 'fleet' }
  expect(createTeamWith({ temporal })).toThrow(/workspace: "shared"/)
  for (const options of [
    { temporal, workspace: 'shared' },
    { temporal: { address: temporal.address } },
    { temporal: { taskQueue: 'fleet' } },
  ]) {
    expect(createTeamWith(options)).not.toThrow()
  }
})

test('a team name must be unique', () => {
  const fermata = new Fermata()
  fermata.createTeam('t', { agents: [{ name: 'a', adapter }] })
  expect(() => fermata.createTeam('t', { agents: [{ name: 'a', adapter }] })).toThrow(/already/)
})

test('a misspelt tool flag is rejected, because it would change the safety guarantees', () => {
  expect(() =>
    defineTool({ name: 'x', description: '', inputSchema: z.object({}), consequental: true, execute: () => '' } as any),
  ).toThrow(/consequental/)
})

test('a tool is consequential by default unless it is read-only', () => {
  const isConsequential = (marks) =>
    defineTool({ name: 'pay', description: '', inputSchema: z.object({}), execute: () => '', ...marks }).consequential
  const marks = [
    {},
    { idempotent: true },
    { readOnly: true },
    { consequential: false },
    { readOnly: true, consequential: true },
  ]
  expect(marks.map(isConsequential)).toEqual([true, true, false, false, true])
})

test.each([
  [{ toolCalls: [] }, /Unrecognized key: "toolCalls"/],
  [{ calls: [{ name: 'pay', arguments: {} }] }, /Unrecognized key: "arguments".*"input"/],
])('the scripted reply %j is rejected', async (reply: any, message) => {
  await expect(scriptedModel([reply]).chat({ messages: [] } as any, {} as any)).rejects.toThrow(message)
})
