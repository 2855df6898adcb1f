import type { RunHandle } from '../client/run-handle.ts'
import type { RunOptions } from '../client/runs/start-run.ts'
import type { InputMessage } from '../common/conversation/check-messages.ts'
import { checkPlanArtifact, type PlanArtifact } from '../common/protocol/plan-artifact.ts'
import type { Awaitable } from '../common/util/async.ts'
import { FermataError } from '../common/util/errors.ts'
import { hashJson, hashText } from '../common/util/hash.ts'
import type { EvalCase, EvalMetadata } from './eval-set.ts'
import { type AgentRunner, EVAL_ID_KEY, findAttempt } from './runner.ts'

export interface TargetContext<Input = unknown> {
  evalRunId: string
  evalCase: EvalCase<Input>
  /** The 1-based repeat number. */
  repeat: number
  /** Stable across resumes of this sample. Start the target's run with this id, so that it executes only once. */
  runId: string
  /** Whether the side effects of an interrupted attempt may be repeated. */
  redoEffects?: boolean
  /** Aborts when the evaluation is aborted. Do not use it to cancel a run: a cancelled run cannot be resumed. */
  signal: AbortSignal
}

/** The evaluation awaits `run`, passes its result and trace to scorers, and uses its output unless `output` is set. */
export type TargetOutput = ({ output: unknown; run?: RunHandle<unknown> } | { run: RunHandle<unknown> }) & {
  metadata?: EvalMetadata
}

export interface EvalTarget<Input = unknown> {
  (input: Input, context: TargetContext<Input>): Awaitable<TargetOutput>
  /** Runs the judges, unless the evaluation's options specify `fermata`. */
  fermata?: AgentRunner
  /** The target's version. A resumed evaluation reuses no runs or scores of a different version. */
  version?: string
}

/** The runner's run options, without `runId` and `abortSignal`, which the evaluation controls. */
type TargetOptions<Options> = Omit<NoInfer<Options>, 'runId' | 'abortSignal'>

type Start<Subject, Input, Options> = (subject: Subject, input: Input, options?: Options) => Promise<RunHandle<unknown>>

/** A case's `input` is the prompt: a string or an array of messages. Any other value is serialized as JSON. */
export function targetFromAgent<Agent, Options extends RunOptions>(
  fermata: AgentRunner & { startAgent: Start<Agent, string | InputMessage[], Options> },
  agent: NoInfer<Agent>,
  options?: TargetOptions<Options>,
): EvalTarget {
  return createDurableTarget<Options>(fermata, getVersion([agent, options]), options, (input, run) =>
    fermata.startAgent(agent, isConversation(input) ? input : toText(input), run),
  )
}

/** A case's `input` is the goal. */
export function targetFromTeam<Team, Options extends RunOptions>(
  fermata: AgentRunner & { startTeam: Start<Team, string, Options> },
  team: NoInfer<Team>,
  options?: TargetOptions<Options>,
): EvalTarget {
  return createDurableTarget<Options>(fermata, getVersion([team, options]), options, (input, run) =>
    fermata.startTeam(team, toText(input), run),
  )
}

/** Runs `plan` without planning. A case's `input` is used only if `plan` is a function, which receives it. */
export function targetFromPlan<Team, Options extends RunOptions, Input = unknown>(
  fermata: AgentRunner & { startFromPlan: Start<Team, PlanArtifact, Options> },
  team: NoInfer<Team>,
  plan: PlanArtifact | ((input: Input) => PlanArtifact),
  options?: TargetOptions<Options>,
): EvalTarget<Input> {
  const checkedPlan = typeof plan === 'function' ? plan : checkPlanArtifact(plan)
  return createDurableTarget<Options>(
    fermata,
    getVersion([team, options, hashJson([checkedPlan])]),
    options,
    (input, run) =>
      fermata.startFromPlan(team, typeof checkedPlan === 'function' ? checkedPlan(input as Input) : checkedPlan, run),
  )
}

function createDurableTarget<Options extends RunOptions>(
  fermata: AgentRunner,
  version: string,
  targetOptions: TargetOptions<Options> | undefined,
  start: (input: unknown, options: Options) => Promise<RunHandle<unknown>>,
): EvalTarget {
  const options = { ...targetOptions } as Options
  if (typeof fermata?.getRun !== 'function') {
    throw new FermataError('INVALID_EVALUATION', "A target's first argument must be a Fermata or a FermataClient.")
  }
  const target: EvalTarget = async (input, { evalRunId, evalCase, repeat, runId, redoEffects }) => {
    const metadata = { ...options.metadata, [EVAL_ID_KEY]: evalRunId, eval_case: evalCase.id, eval_repeat: repeat }
    const attempt = await findAttempt(fermata, runId, redoEffects)
    return { run: attempt.ended?.run ?? (await start(input, { ...options, metadata, runId: attempt.runId })) }
  }
  return Object.assign(target, { fermata, version })
}

/** The fields hashed into `version`. API keys, URLs and directories are excluded: they may differ between attempts. */
const VERSIONED_FIELDS = [
  ...['name', 'team', 'agent', 'agents', 'coordinator', 'description', 'systemPrompt', 'mode', 'synthesis'],
  ...['provider', 'model', 'temperature', 'maxTokens', 'maxTurns', 'toolPreset', 'tools', 'customTools'],
]

function getVersion(parts: unknown[]): string {
  return hashText(JSON.stringify(parts, VERSIONED_FIELDS)).slice(0, 16)
}

function isConversation(input: unknown): input is InputMessage[] {
  return Array.isArray(input) && input.length > 0 && input.every((message) => typeof message?.role === 'string')
}

export function toText(value: unknown): string {
  return typeof value === 'string' ? value : (JSON.stringify(value) ?? '')
}
