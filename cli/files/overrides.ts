import { dirname, resolve } from 'node:path'
import { splitModel } from '../../activities/models/resolve-model.ts'
import type { RequireApproval } from '../../common/protocol/approvals.ts'
import { isRecord } from '../../common/util/fields.ts'
import { checkOptions, checkTeam } from '../../worker/config/check-config.ts'
import type { FermataOptions, TeamConfig } from '../../worker/config/config.ts'
import { createInvalidFileError, withFileContext } from '../../worker/config/read-file.ts'
import { loadSettings } from '../../worker/config/settings-file.ts'
import { readValue } from './formats.ts'

/** Resolves `config[field]` against the directory of `path`, so that it does not depend on the working directory. */
export function resolvePathField<Config>(config: Config, field: keyof Config, path: string): Config {
  const directory = config[field]
  return typeof directory === 'string' ? { ...config, [field]: resolve(dirname(path), directory) } : config
}

export function resolveCoordinatorPaths<Config extends Pick<TeamConfig, 'coordinator'>>(
  config: Config,
  path: string,
): Config {
  return config.coordinator ? { ...config, coordinator: resolvePathField(config.coordinator, 'cwd', path) } : config
}

/** Validates the orchestrator options `value`, and resolves their paths relative to the file `path`. */
export async function buildOrchestrator(value: unknown, path: string): Promise<FermataOptions> {
  const options =
    isRecord(value) && typeof value.settings === 'string'
      ? { ...value, settings: await loadSettings(resolve(dirname(path), value.settings)) }
      : value
  checkOptions(options)
  return resolveCoordinatorPaths(resolvePathField(resolvePathField(options, 'defaultCwd', path), 'dataDir', path), path)
}

/** Overrides `base` with the file at `path`, but merges `requireApproval`. A new endpoint inherits no API key. */
export async function applyOrchestratorFile(base: FermataOptions, path: string): Promise<FermataOptions> {
  const value = await readValue(path)
  const overrides = await withFileContext(path, () => buildOrchestrator(value, path))
  const { defaultProvider, defaultModel, defaultBaseURL, defaultApiKey, ...providerIndependent } = base
  const changesProvider = getProvider({ ...base, ...overrides }) !== getProvider(base)
  const changesHost = (overrides.defaultBaseURL ?? defaultBaseURL) !== defaultBaseURL
  const inherited = changesProvider
    ? providerIndependent
    : changesHost
      ? { ...providerIndependent, defaultProvider, defaultModel }
      : base
  return { ...inherited, ...overrides, requireApproval: await withFileContext(path, () => mergeGates(base, overrides)) }
}

function getProvider({ defaultProvider, defaultModel }: FermataOptions): string | undefined {
  return defaultProvider ?? splitModel(defaultModel).provider
}

function mergeGates(...options: FermataOptions[]): RequireApproval {
  const gates = options.flatMap(({ requireApproval }) => requireApproval ?? [])
  const tools = gates.flatMap((gate) => (gate.tools ? [gate.tools] : []))
  const nameLists = tools.filter((gate) => gate !== 'consequential')
  if (nameLists.length > 0 && nameLists.length < tools.length) {
    throw createInvalidFileError(
      `its requireApproval.tools and the team file's must both be "consequential", or both be names.`,
    )
  }
  return {
    plan: gates.some(({ plan }) => plan),
    tasks: gates.some(({ tasks }) => tasks),
    tools: nameLists.length > 0 ? nameLists.flat() : tools[0],
  }
}

export async function applyCoordinatorFile(team: TeamConfig, path: string): Promise<TeamConfig> {
  const updated = { ...team, coordinator: await readValue(path) }
  return withFileContext(path, () => {
    checkTeam(updated)
    return resolveCoordinatorPaths(updated, path)
  })
}
