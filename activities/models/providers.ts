export type ProtocolName = 'chat' | 'responses' | 'anthropic' | 'gemini' | 'bedrock'

/** The differences between a provider's Chat Completions API and that of typical compatible servers. */
export interface ChatDialect {
  /** The output token limit is `max_completion_tokens`, not `max_tokens`. */
  usesMaxCompletionTokens?: true
  /** `thinking.type` enables and disables thinking. */
  hasThinkingType?: true
  /** Every assistant message with tool calls must include `reasoning_content`. */
  requiresReasoningContent?: true
  /** Structured output is JSON mode only, with no schema. */
  isJsonModeOnly?: true
  /** A response schema does not stop the model from calling tools. */
  supportsSchemaWithTools?: true
}

export interface Provider {
  label: string
  protocol: ProtocolName
  /** Environment variables for the API key, in order of precedence. */
  keyVariables: readonly string[]
  /** Undefined if the URL depends on the account. */
  baseURL?: string
  urlVariable?: string
  /** The provider's official domains. Subdomains also match. */
  domains: readonly string[]
  /** The optional package that this provider needs. */
  sdk?: string
  notes?: string
  dialect?: ChatDialect
}

export const PROVIDERS: Readonly<Record<string, Provider>> = {
  anthropic: {
    label: 'Anthropic',
    protocol: 'anthropic',
    keyVariables: ['ANTHROPIC_API_KEY'],
    baseURL: 'https://api.anthropic.com',
    urlVariable: 'ANTHROPIC_BASE_URL',
    domains: ['api.anthropic.com'],
  },
  openai: {
    label: 'OpenAI',
    protocol: 'responses',
    keyVariables: ['OPENAI_API_KEY'],
    baseURL: 'https://api.openai.com/v1',
    urlVariable: 'OPENAI_BASE_URL',
    domains: ['api.openai.com'],
    notes: 'With baseURL: Ollama, vLLM, llama.cpp, LM Studio, OpenRouter or any other compatible server.',
    dialect: { usesMaxCompletionTokens: true, supportsSchemaWithTools: true },
  },
  'azure-openai': {
    label: 'Azure OpenAI',
    protocol: 'chat',
    keyVariables: ['AZURE_OPENAI_API_KEY'],
    urlVariable: 'AZURE_OPENAI_ENDPOINT',
    domains: ['openai.azure.com', 'cognitiveservices.azure.com', 'services.ai.azure.com', 'openai.azure.us'],
    notes: 'model names the deployment, unless AZURE_OPENAI_DEPLOYMENT is set. Reads AZURE_OPENAI_API_VERSION.',
    dialect: { usesMaxCompletionTokens: true, supportsSchemaWithTools: true },
  },
  copilot: {
    label: 'GitHub Copilot',
    protocol: 'chat',
    keyVariables: ['GITHUB_COPILOT_TOKEN', 'GITHUB_TOKEN'],
    baseURL: 'https://api.githubcopilot.com',
    domains: ['githubcopilot.com'],
    notes: 'Exchanges a GitHub OAuth token at api.github.com. Takes no baseURL.',
  },
  grok: {
    label: 'xAI Grok',
    protocol: 'chat',
    keyVariables: ['XAI_API_KEY'],
    baseURL: 'https://api.x.ai/v1',
    urlVariable: 'XAI_BASE_URL',
    domains: ['api.x.ai'],
  },
  deepseek: {
    label: 'DeepSeek',
    protocol: 'chat',
    keyVariables: ['DEEPSEEK_API_KEY'],
    baseURL: 'https://api.deepseek.com/v1',
    urlVariable: 'DEEPSEEK_BASE_URL',
    domains: ['api.deepseek.com'],
    notes: 'Thinks unless thinking.enabled is false.',
    dialect: { hasThinkingType: true, requiresReasoningContent: true, isJsonModeOnly: true },
  },
  doubao: {
    label: 'Doubao',
    protocol: 'chat',
    keyVariables: ['ARK_API_KEY'],
    baseURL: 'https://ark.cn-beijing.volces.com/api/v3',
    urlVariable: 'ARK_BASE_URL',
    domains: ['ark.cn-beijing.volces.com'],
    dialect: { hasThinkingType: true },
  },
  hunyuan: {
    label: 'Tencent Hunyuan',
    protocol: 'chat',
    keyVariables: ['HUNYUAN_API_KEY'],
    baseURL: 'https://tokenhub.tencentmaas.com/v1',
    urlVariable: 'HUNYUAN_BASE_URL',
    domains: ['tencentmaas.com', 'api.hunyuan.cloud.tencent.com'],
  },
  minimax: {
    label: 'MiniMax',
    protocol: 'chat',
    keyVariables: ['MINIMAX_API_KEY'],
    baseURL: 'https://api.minimax.io/v1',
    urlVariable: 'MINIMAX_BASE_URL',
    domains: ['api.minimax.io', 'api.minimaxi.com'],
    notes: 'In China, use https://api.minimaxi.com/v1.',
  },
  mimo: {
    label: 'Xiaomi MiMo',
    protocol: 'chat',
    keyVariables: ['MIMO_API_KEY'],
    baseURL: 'https://api.xiaomimimo.com/v1',
    urlVariable: 'MIMO_BASE_URL',
    domains: ['xiaomimimo.com'],
    notes: 'A key that starts with tp- needs the URL of its cluster.',
    dialect: {
      usesMaxCompletionTokens: true,
      hasThinkingType: true,
      requiresReasoningContent: true,
      isJsonModeOnly: true,
    },
  },
  qiniu: {
    label: 'Qiniu',
    protocol: 'chat',
    keyVariables: ['QINIU_API_KEY'],
    baseURL: 'https://api.qnaigc.com/v1',
    urlVariable: 'QINIU_BASE_URL',
    domains: ['api.qnaigc.com'],
  },
  gemini: {
    label: 'Google Gemini',
    protocol: 'gemini',
    keyVariables: ['GEMINI_API_KEY', 'GOOGLE_API_KEY'],
    baseURL: 'https://generativelanguage.googleapis.com',
    urlVariable: 'GOOGLE_GEMINI_BASE_URL',
    domains: ['generativelanguage.googleapis.com'],
    sdk: '@google/genai',
  },
  bedrock: {
    label: 'Amazon Bedrock',
    protocol: 'bedrock',
    keyVariables: ['AWS_BEARER_TOKEN_BEDROCK'],
    baseURL: 'https://bedrock-runtime.{region}.amazonaws.com',
    urlVariable: 'AWS_ENDPOINT_URL_BEDROCK_RUNTIME',
    domains: ['bedrock-runtime.{region}.amazonaws.com', 'bedrock-runtime-fips.{region}.amazonaws.com'],
    sdk: '@aws-sdk/client-bedrock-runtime',
    notes: 'Needs region or AWS_REGION. With no key it uses the AWS credential chain.',
  },
}
