import { buildTranscript, type Transcript } from '../../common/conversation/transcript.ts'
import { type AgentOutput, getOutputSource, type ResolveOutput } from '../../common/protocol/output-refs.ts'
import { listOutputRefs, type Step } from '../../common/protocol/steps.ts'
import type { RunSource } from '../views/run-source.ts'
import { joinRanges } from './step-index.ts'

/** The steps of conversations, read once, and a resolver for their output references. */
export interface Transcripts {
  steps: Map<string, Step[]>
  resolveOutput: ResolveOutput
  getTranscript(conversationId: string): Transcript
}

/** Reads `conversations` (by default all of them) and the conversations whose outputs they reference. */
export async function readTranscripts(
  { projection, payloadStore }: Pick<RunSource, 'projection' | 'payloadStore'>,
  conversations = [...projection.conversations.keys()],
): Promise<Transcripts> {
  const steps = new Map<string, Step[]>()
  const read = async (ids: string[]): Promise<void> => {
    const unread = [...new Set(ids)].filter((id) => !steps.has(id))
    const found = await Promise.all(unread.map((id) => joinRanges(projection.steps.listRanges(id), payloadStore)))
    for (const [index, id] of unread.entries()) steps.set(id, found[index] ?? [])
  }
  await read(conversations)
  if (conversations.length < projection.conversations.size)
    await read(listOutputRefs([...steps.values()].flat()).map(({ id }) => id))

  const answers = new Map<string, AgentOutput>()
  const resolveOutput: ResolveOutput = (outputRef) => {
    const source = getOutputSource(outputRef)
    if (source.type === 'memory') return projection.team.getOutputAt(source.version)
    if (source.type === 'reused') return projection.input?.reused?.[source.taskId] ?? { output: '' }
    const { id, length, head } = source.ref
    return answers.getOrInsertComputed(head, () => buildTranscript(steps.get(id)?.slice(0, length) ?? []).result)
  }
  return {
    steps,
    resolveOutput,
    getTranscript: (id) => buildTranscript(steps.get(id) ?? [], resolveOutput),
  }
}
