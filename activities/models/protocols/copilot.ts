import { LRUCache } from 'lru-cache'
import type { RequestTarget } from '../endpoint.ts'
import { parseJson } from '../http/json.ts'
import { sendRequest } from '../http/transport.ts'
import type { ModelCall } from '../model-call.ts'

interface CopilotToken {
  token?: string
  expires_at?: number
  endpoints?: { api?: string }
}

const RENEWAL_MARGIN_MS = 60_000

const tokenCache = new LRUCache<string, CopilotToken>({ max: 100 })

/** Copilot may require a GitHub-issued integration id, which the user sets in `GITHUB_COPILOT_INTEGRATION_ID`. */
function buildClientHeaders({ endpoint: { env } }: ModelCall): Record<string, string> {
  const id = env.GITHUB_COPILOT_INTEGRATION_ID
  return { 'editor-version': 'fermata-agents/1', ...(id && { 'copilot-integration-id': id }) }
}

async function getToken(call: ModelCall): Promise<CopilotToken> {
  const { apiKey, env } = call.endpoint
  const url = new URL(`${env.GITHUB_API_URL || 'https://api.github.com'}/copilot_internal/v2/token`)
  const key = `${url} ${apiKey}`
  const cached = tokenCache.get(key)
  if (cached && (cached.expires_at ?? 0) * 1_000 - RENEWAL_MARGIN_MS > Date.now()) return cached
  const headers = { ...buildClientHeaders(call), authorization: `token ${apiKey}`, 'user-agent': 'fermata-agents' }
  const { body } = await sendRequest(call, url, { method: 'GET', headers })
  const issued = parseJson(await body.text()) as CopilotToken | undefined
  if (!issued?.token)
    throw call.createError(
      'AUTHENTICATION_FAILED',
      `received no token from GitHub. ${call.endpoint.authenticationAdvice}`,
    )
  tokenCache.set(key, issued)
  return issued
}

/** Exchanges the GitHub token for a short-lived Copilot token and the account's API URL. */
export async function resolveCopilotTarget(call: ModelCall): Promise<RequestTarget> {
  const { token = '', endpoints } = await getToken(call)
  call.secrets.push(token)
  const lastContent = call.request.messages.at(-1)?.content ?? []
  const hasImage = call.request.messages.some(({ content }) => content.some((block) => block.type === 'image'))
  return {
    ...call.endpoint,
    baseURL: endpoints?.api ?? call.endpoint.baseURL,
    apiKey: token,
    headers: {
      ...buildClientHeaders(call),
      'x-initiator': lastContent.some((block) => block.type === 'tool_result') ? 'agent' : 'user',
      'copilot-vision-request': hasImage ? 'true' : null,
    },
  }
}
