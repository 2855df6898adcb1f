import { FORMAT_VERSION, type Versioned } from '../protocol/format.ts'
import type { RunInput } from '../protocol/run-input.ts'
import {
  assertGateMatchesTools,
  getRoster,
  listAgentNames,
  listAssignableAgents,
  type TeamManifest,
} from '../protocol/team-manifest.ts'
import { buildGraph } from '../tasks/graph.ts'
import { resolveAssignees } from '../tasks/task-spec.ts'
import { assertReachableQuorum, assertRunnable, assertValidJudges } from './eligibility.ts'
import { assertKnownRoles } from './governance.ts'

/** Throws if `input` is invalid for `manifest`. A caller that has the manifest calls this before starting the run. */
export function assertStartable(
  input: RunInput,
  manifest: TeamManifest,
  format: Versioned = { formatVersion: FORMAT_VERSION },
): void {
  const { tasks, reused = {}, consensus, verifyJudges } = input
  assertGateMatchesTools(input.requireApproval, manifest)
  assertKnownRoles(input, listAgentNames(getRoster(manifest)))
  if (verifyJudges) assertValidJudges('The run', verifyJudges, manifest)
  if (consensus) assertValidJudges('The answer', consensus.judges, manifest)
  if (consensus) assertReachableQuorum('The answer', consensus, format)
  if (!tasks) return
  const graph = buildGraph(resolveAssignees(tasks, listAssignableAgents(manifest)))
  assertRunnable(
    graph.filter(({ id }) => !Object.hasOwn(reused, id)),
    manifest,
    verifyJudges,
    format,
  )
}
