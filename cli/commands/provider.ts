import type { Command } from 'commander'
import { formatNames } from '../../common/util/text.ts'
import { createAction } from '../action.ts'
import { createUsageError } from '../errors.ts'
import type { Report } from '../terminal/output.ts'
import { formatTable } from '../terminal/text.ts'

export function addProviderCommand(program: Command): void {
  const provider = program.command('provider').description('list model providers, or print a team file')
  provider
    .command('list')
    .description('list the providers and the variables they read')
    .action(createAction(listProviders))
  provider.command('template <name>').description('print a team file for a provider').action(createAction(showTemplate))
}

async function listProviders(): Promise<Report> {
  const { PROVIDERS } = await import('../../activities/models/providers.ts')
  const providers = Object.entries(PROVIDERS).map(
    ([name, { label, keyVariables, baseURL, urlVariable, sdk, notes }]) => {
      return { name, label, keyVariables, baseURL, urlVariable, sdk, notes }
    },
  )
  const rows = providers.map(({ name, label, keyVariables }) => [name, label, keyVariables.join(' or ')])
  return { json: { providers }, lines: formatTable([['PROVIDER', 'NAME', 'KEY'], ...rows]) }
}

/** The template omits the model, which would become obsolete. It runs unmodified once `FERMATA_MODEL` is set. */
async function showTemplate(name: string): Promise<Report> {
  const { PROVIDERS } = await import('../../activities/models/providers.ts')
  const provider = Object.hasOwn(PROVIDERS, name) ? PROVIDERS[name] : undefined
  if (!provider) {
    throw createUsageError(`There is no provider "${name}". The providers are ${formatNames(Object.keys(PROVIDERS))}.`)
  }
  const { keyVariables, baseURL, urlVariable, sdk, notes } = provider
  const agent = { name: 'assistant', systemPrompt: 'You are careful and brief.', toolPreset: 'readonly' }
  return {
    json: { team: { name: 'my-team', agents: [agent] }, orchestrator: { defaultProvider: name } },
    advice: [
      `Name a model: add orchestrator.defaultModel, or set FERMATA_MODEL=${name}/MODEL.`,
      keyVariables.length > 0 && `Put the key in ${keyVariables.join(' or ')}.`,
      !baseURL && urlVariable && `Put the endpoint in ${urlVariable}.`,
      sdk && `Install ${sdk}.`,
      notes,
    ].filter((line) => typeof line === 'string'),
  }
}
