import { inspect } from 'node:util'
import fc from 'fast-check'
import { z } from 'zod'
import type { LLMAdapter, ModelSettings } from '../../../../activities/models/adapter'
import { PROVIDERS } from '../../../../activities/models/providers'
import { resolveModel } from '../../../../activities/models/resolve-model'
import { modelSettingsShape, samplingShape } from '../../../../activities/models/settings-shape'
import { assertEgressAllowed, type EgressPolicy, parseEgressPolicy } from '../../../../common/policy/egress'
import { createModelCaller, getFailure, KEY, startServer } from './support'

const keys = { OPENAI_API_KEY: KEY, ANTHROPIC_API_KEY: KEY }
const custom: LLMAdapter = { name: 'mine', chat: () => Promise.reject(new Error('Not called')) }

describe('choosing a model', () => {
  test.each([
    [{ provider: 'openai', model: 'anthropic/x' }, '', 'openai', 'anthropic/x'],
    [{ model: 'anthropic/a/b' }, 'openai/y', 'anthropic', 'a/b'],
    [{}, 'openai/y', 'openai', 'y'],
    [{ model: 'meta/llama' }, 'openai/y', 'openai', 'meta/llama'],
    [{ provider: 'openai' }, 'openai/y', 'openai', 'y'],
    [{ adapter: custom }, 'openai/y', 'mine', 'mine'],
  ])('%j with FERMATA_MODEL=%s', (settings, FERMATA_MODEL, provider, model) => {
    expect(resolveModel(settings, { ...keys, FERMATA_MODEL })).toMatchObject({ model, adapter: { name: provider } })
  })

  test.each<[ModelSettings, Record<string, string>, string, string]>([
    [{}, {}, 'MISSING_MODEL', 'FERMATA_MODEL'],
    [{ provider: 'anthropic' }, { FERMATA_MODEL: 'openai/y' }, 'MISSING_MODEL', 'FERMATA_MODEL'],
    [{ model: 'x' }, {}, 'MISSING_PROVIDER', '"anthropic"'],
    [{ provider: 'constructor', model: 'x' }, {}, 'UNKNOWN_PROVIDER', '"openai"'],
    [{ model: 'grok/x' }, keys, 'MISSING_API_KEY', 'XAI_API_KEY'],
    [{ model: 'openai/x', apiKey: 'two\nlines' }, {}, 'INVALID_API_KEY', 'apiKey'],
    [{ model: 'azure-openai/x' }, {}, 'MISSING_BASE_URL', 'AZURE_OPENAI_ENDPOINT'],
    [{ model: 'openai/x', baseURL: 'localhost:11434' }, {}, 'INVALID_BASE_URL', 'http'],
    [{ model: 'copilot/x', baseURL: 'http://localhost' }, {}, 'INVALID_BASE_URL', 'does not accept baseURL'],
    [{ model: 'bedrock/x' }, {}, 'MISSING_REGION', 'AWS_REGION'],
    [{ model: 'bedrock/x', region: 'a.example/' }, {}, 'MISSING_REGION', 'AWS_REGION'],
  ])('%j fails with a remedy in the message', async (settings, env, code, remedy) => {
    const failure = await getFailure(() => resolveModel(settings, env))
    expect(failure).toMatchObject({ code, retryable: false, message: expect.stringContaining(remedy) })
  })

  test.each(Object.entries(PROVIDERS).filter(([, { baseURL }]) => baseURL))('%s finds its key', (provider, row) => {
    const env = { [row.keyVariables.at(-1)!]: KEY, AWS_REGION: 'eu-west-1' }
    const resolved = resolveModel({ provider, model: 'x' }, env)
    expect(resolved.secrets).toEqual([KEY])
    expect(inspect(resolved.adapter, { depth: 9 })).not.toContain(KEY)
  })

  test('the schemas accept only valid settings', () => {
    const schema = z.strictObject({ ...modelSettingsShape, ...samplingShape })
    expect(schema.parse({ adapter: custom, thinking: { effort: 'low' } }).adapter).toBe(custom)
    for (const bad of [{ adapter: {} }, { topP: 2 }, { thinking: { budget: 1 } }, { idleTimeoutMs: 2 ** 31 }]) {
      expect(schema.safeParse(bad).success).toBe(false)
    }
  })

  test('an SDK is required only when its model is called', async () => {
    const server = await startServer(() => 'Unreached')
    await jest.isolateModulesAsync(async () => {
      const loaded: string[] = []
      for (const name of ['openai', '@anthropic-ai/sdk', '@google/genai', '@aws-sdk/client-bedrock-runtime']) {
        jest.doMock(name, () => {
          loaded.push(name)
          throw new Error(`Cannot find module '${name}'`)
        })
      }
      const reloadedResolveModel: typeof resolveModel =
        require('../../../../activities/models/resolve-model').resolveModel
      const { adapter } = reloadedResolveModel({ model: 'gemini/x', baseURL: server.url }, {})
      expect(loaded).toEqual([])
      const request = { model: 'x', messages: [], tools: [], sampling: {} }
      const attempt = adapter.chat(request, { signal: new AbortController().signal })
      await expect(attempt).rejects.toThrow('npm install @google/genai')
      for (const name of ['openai', '@anthropic-ai/sdk', ...loaded]) jest.dontMock(name)
    })
  })
})

describe('the allowed destinations of a key from the environment', () => {
  test.each([
    ['openai', 'https://eu.api.openai.com/v1', true],
    ['minimax', 'https://api.minimaxi.com/v1', true],
    ['openai', 'http://api.openai.com/v1', false],
    ['openai', 'https://api.openai.com.example/v1', false],
    ['anthropic', 'https://notapi.anthropic.com', false],
  ])('%s at %s: %s', (provider, baseURL, sent) => {
    const { secrets } = resolveModel({ provider, model: 'x', baseURL }, { ...keys, MINIMAX_API_KEY: KEY })
    expect(secrets).toEqual(sent ? [KEY] : [])
  })

  const ambient = {
    ...keys,
    GEMINI_API_KEY: KEY,
    OPENAI_ORG_ID: KEY,
    OPENAI_CUSTOM_HEADERS: `x-gateway: ${KEY}`,
    ANTHROPIC_CUSTOM_HEADERS: `x-gateway: ${KEY}`,
  }
  afterEach(() => {
    for (const name of Object.keys(ambient)) delete process.env[name]
  })

  test.each(['openai', 'anthropic', 'gemini'])(
    '%s sends it only to the URL set in the same environment',
    async (provider) => {
      // The SDKs read the real environment for themselves.
      Object.assign(process.env, ambient)
      const [paired, other] = [await startServer(() => 'Fine'), await startServer(() => ({ status: 401 }))]
      const { urlVariable } = PROVIDERS[provider]!
      const env = { ...ambient, [urlVariable!]: paired.url }
      await createModelCaller({ provider, model: 'x' }, env)()
      expect(JSON.stringify(paired.requests[0]!.headers)).toContain(KEY)
      const failure = await getFailure(createModelCaller({ provider, model: 'x', baseURL: other.url }, env)())
      expect(JSON.stringify(other.requests[0]!.headers)).not.toContain(KEY)
      expect(failure.message).toContain(`No key was sent. Pass apiKey, or set ${urlVariable}`)
    },
  )
})

describe('egress policies', () => {
  const offline: EgressPolicy = { mode: 'offline' }
  const buildAllowlist = (...allowedOrigins: string[]): EgressPolicy => ({ mode: 'allowlist', allowedOrigins })
  const checkEgress = (policies: EgressPolicy[], url: string) => () =>
    assertEgressAllowed(policies.map(parseEgressPolicy), new URL(url))

  test('offline allows only loopback addresses, in any notation', () => {
    for (const host of ['localhost', 'a.localhost', '127.9.9.9', '127.1', '[0::1]'])
      checkEgress([offline], `http://${host}`)()
    for (const host of ['localhost.example', '127.0.0.1.example', 'notlocalhost', '[::2]']) {
      expect(checkEgress([offline], `http://${host}`)).toThrow('Offline')
    }
  })

  test('a request must be allowed by every policy', () => {
    const policies = [
      buildAllowlist('https://A.example:443/', 'https://b.example'),
      buildAllowlist('https://a.example'),
    ]
    checkEgress(policies, 'https://a.example/v1')()
    for (const url of ['https://b.example', 'http://a.example', 'https://a.example:8443']) {
      expect(checkEgress(policies, url)).toThrow('forbids')
    }
  })

  test.each([
    null,
    { mode: 'open' },
    { mode: 'offline', allowedOrigins: [] },
    { mode: 'allowlist' },
    ...['a.example', 'https://a.example/v1', 'https://*.example', 'https://u:p@a.example', 'ftp://a'].map((o) =>
      buildAllowlist(o),
    ),
  ])('%j is invalid', async (policy) => {
    expect((await getFailure(() => parseEgressPolicy(policy))).code).toBe('INVALID_EGRESS_POLICY')
  })

  test('any JSON value either parses as a policy or is rejected as invalid', () => {
    const policies = fc.oneof(
      fc.jsonValue(),
      fc.record({ mode: fc.constant('allowlist'), allowedOrigins: fc.array(fc.oneof(fc.webUrl(), fc.jsonValue())) }),
    )
    const property = fc.property(policies, (value) => {
      let policy: EgressPolicy
      try {
        policy = parseEgressPolicy(value)
      } catch (error) {
        return expect(error).toMatchObject({ code: 'INVALID_EGRESS_POLICY' })
      }
      expect(parseEgressPolicy(policy)).toEqual(policy)
    })
    fc.assert(property, { seed: 1 })
  })

  test.each<[ModelSettings, string]>([
    [{ model: 'openai/x' }, 'EGRESS_POLICY_DENIED'],
    [{ model: 'azure-openai/x' }, 'EGRESS_POLICY_TARGET_UNRESOLVED'],
    [{ adapter: custom }, 'EGRESS_POLICY_UNSUPPORTED'],
  ])('%j is rejected offline before any request', async (settings, code) => {
    const failure = await getFailure(() => resolveModel({ ...settings, egressPolicies: [offline] }, keys))
    expect(failure).toMatchObject({ code, retryable: false })
  })
})
