import { createRequire } from 'node:module'
import type { ReplyUsage } from '../../common/conversation/messages.ts'
import type { CallTraits } from '../../common/protocol/team-manifest.ts'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import type { Model } from './model.ts'

export interface CostContext {
  agentName: string
  model: string
  provider: string
  phase: CallTraits['phase']
  taskId?: string
}

/** Called before each model call with its maximum `usage`, and after it with its actual `usage`. */
export type EstimateCost = (usage: ReplyUsage, context: CostContext) => number

interface PricedTeam {
  estimateCost?: EstimateCost
  models: Iterable<Model>
}

export function computePrice(
  team: PricedTeam,
  model: Model,
  usage: ReplyUsage,
  call: Omit<CostContext, 'model' | 'provider'>,
): number {
  if (!team.estimateCost) return getListPrice(usage, model) ?? throwUnknownPrice(model)
  try {
    const cost = team.estimateCost({ ...usage }, { ...call, model: model.name, provider: model.provider })
    if (Number.isFinite(cost) && cost >= 0) return cost
    throw new Error(`It returned ${cost}, but must return a finite, non-negative number.`)
  } catch (error) {
    throw new FermataError('CALLBACK_FAILED', `estimateCost failed for "${model.name}": ${getErrorMessage(error)}`, {
      kind: 'callback',
    })
  }
}

/** Throws `UNKNOWN_PRICE` if a model of `team` has no price, because a cost budget could not be enforced. */
export function assertPricesKnown(team: PricedTeam): void {
  if (team.estimateCost) return
  for (const model of team.models)
    getListPrice({ input_tokens: 1, output_tokens: 1 }, model) ?? throwUnknownPrice(model)
}

function throwUnknownPrice({ name, provider }: Model): never {
  throw new FermataError(
    'UNKNOWN_PRICE',
    `maxCostBudget needs a price for ${provider} model "${name}", and none is known. Set estimateCost, or use maxTokenBudget.`,
  )
}

const require = createRequire(import.meta.url)

/** Maps provider names to their `@pydantic/genai-prices` ids, where they differ. */
const PRICE_LIST_IDS: Record<string, string> = {
  gemini: 'google',
  grok: 'x-ai',
  bedrock: 'aws',
  'azure-openai': 'azure',
}

/** Returns the price of `usage` in US dollars from the bundled price list. Sends no request. */
function getListPrice(
  usage: ReplyUsage,
  model: { name: string; provider: string; baseURL?: string },
): number | undefined {
  const { calcPrice }: typeof import('@pydantic/genai-prices') = require('@pydantic/genai-prices')
  const { estimated: _, ...tokens } = usage
  const priceByHost = model.baseURL ? calcPrice(tokens, model.name, { providerApiUrl: model.baseURL }) : undefined
  return (
    priceByHost ?? calcPrice(tokens, model.name, { providerId: PRICE_LIST_IDS[model.provider] ?? model.provider })
  )?.total_price
}
