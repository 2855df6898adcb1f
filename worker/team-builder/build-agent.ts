import { resolve } from 'node:path'
import { CODE_PROVIDER } from '../../activities/agent/drivers/code/handler-calls.ts'
import type { Sampling } from '../../activities/models/adapter.ts'
import { Model } from '../../activities/models/model.ts'
import { samplingShape } from '../../activities/models/settings-shape.ts'
import type { Agent } from '../../activities/team.ts'
import type { Tool } from '../../activities/tools/define-tool.ts'
import { grantTools } from '../../activities/tools/grants.ts'
import { toJsonSchema } from '../../activities/tools/schema.ts'
import { LocalShellExecutor, SandboxedShellExecutor } from '../../activities/tools/shell/index.ts'
import { type AgentManifest, GUARDS } from '../../common/protocol/team-manifest.ts'
import { FermataError } from '../../common/util/errors.ts'
import type { AgentConfig, FermataOptions } from '../config/config.ts'
import { buildRoutes, getDefaults, inheritSettings, pick, withModelName } from './build-models.ts'

const SHELLS = { local: new LocalShellExecutor(), sandbox: new SandboxedShellExecutor() }

/** The inputs to `buildAgent` other than the agent's config. */
export interface BuildAgentOptions {
  /** The orchestrator's options, with the team's overrides applied. */
  options: FermataOptions
  teamTools?: Tool[]
  /** The agent whose model settings are inherited. The child's config contains only the overrides. */
  parentConfig?: AgentConfig
}

export function buildAgent(config: AgentConfig, { options, teamTools = [], parentConfig }: BuildAgentOptions): Agent {
  const shellChoice = config.shellExecutor ?? options.defaultShellExecutor ?? 'sandbox'
  const shell = typeof shellChoice === 'string' ? SHELLS[shellChoice] : shellChoice
  const tools = grantTools(config.name, config, { defaultPreset: options.defaultToolPreset, shell, teamTools })
  const cwd = [config.cwd, options.defaultCwd, '.agent-workspace'].find((choice) => choice !== undefined)
  const { name, capabilities, contextStrategy, contextWindow, compressToolResults: compress } = config
  try {
    const defaults = getDefaults(options, config.egressPolicy)
    const settings = inheritSettings(parentConfig ? inheritSettings(defaults, parentConfig) : defaults, config)
    const summaryModel = contextStrategy?.type === 'summarize' ? contextStrategy.summaryModel : undefined
    const outputSchema = config.outputSchema && toJsonSchema(config.outputSchema, 'outputSchema')
    const format =
      outputSchema &&
      `Give your final answer as JSON only. It must match this JSON Schema:\n${JSON.stringify(outputSchema)}`
    const model = config.handle ? undefined : new Model(settings)
    const routes = buildRoutes(name, settings, options.modelRouting)
    const alternates = (options.alternateModels ?? []).map((other) => ({
      name: other,
      match: {},
      models: [new Model(withModelName(settings, other))],
    }))
    return {
      manifest: {
        name,
        backend: 'llm',
        provider: model?.provider ?? CODE_PROVIDER,
        model: model?.name ?? CODE_PROVIDER,
        routes:
          options.modelRouting && routes.map(({ match, models }) => ({ match, provider: models[0]?.provider ?? '' })),
        ...pick<Partial<AgentManifest>>(config, {
          permissionBoundary: true,
          subscribe: true,
          watch: true,
          maxToolOutputChars: true,
        }),
        systemPrompt: [config.systemPrompt, format].filter(Boolean).join('\n\n') || undefined,
        capabilities,
        tools: [...tools.values()].map((tool) => tool.spec),
        readOnlyTools: [...tools.values()].flatMap((tool) => (tool.readOnly ? tool.name : [])),
        maxTurns: config.maxTurns ?? 10,
        maxModelAttempts: config.maxModelAttempts,
        maxTokenBudget: config.maxTokenBudget,
        timeoutMs: config.timeoutMs,
        outputSchema,
        guards: GUARDS.filter((guard) => config[guard] !== undefined),
      },
      model,
      handle: config.handle,
      routes: [...routes, ...alternates],
      sampling: pick<Sampling>(config, samplingShape),
      tools,
      shell,
      cwd: cwd ? resolve(cwd) : null,
      credentials: Object.freeze({ ...config.credentials }),
      context: {
        contextStrategy,
        contextWindow,
        summaryModel: summaryModel ? new Model(inheritSettings(settings, { model: summaryModel })) : undefined,
        compressResultsOver: compress ? ((compress === true ? undefined : compress.minChars) ?? 500) : undefined,
      },
      onToolCall: config.onToolCall,
      maxToolOutputChars: config.maxToolOutputChars,
      callTimeoutMs: config.callTimeoutMs,
      outputSchema: config.outputSchema,
      beforeRun: config.beforeRun,
      afterRun: config.afterRun,
      loopDetection: config.loopDetection,
    }
  } catch (error) {
    if (!(error instanceof FermataError)) throw error
    throw new FermataError(error.code, `Agent "${name}": ${error.message}`, error.info)
  }
}
