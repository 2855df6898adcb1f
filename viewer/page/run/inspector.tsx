import type { ComponentChildren, JSX } from 'preact'
import { useEffect, useState } from 'preact/hooks'
import { getErrorMessage } from '../../../common/util/errors.ts'
import type { ConversationEvidence, Draft, RunView, TaskView } from '../../types.ts'
import { formatCompactNumber, formatCost, formatDuration } from '../format.ts'
import { ExpandableList, IconButton, Pill, Section, StateIcon } from '../parts.tsx'
import { Conversation } from './conversation.tsx'
import type { Focus } from './filters.tsx'
import { Approvals, DraftText, Notes } from './records.tsx'

interface Props extends Pick<RunPageProps, 'view' | 'loadEvidence' | 'steer'> {
  subject: string
  drafts: Draft[]
  select: Focus['select']
}

export function Inspector({ subject, view, drafts, loadEvidence, select, steer }: Props): JSX.Element {
  const [frames, setFrames] = useState<ConversationEvidence[]>([])
  const [errorMessage, setErrorMessage] = useState<string>()
  useEffect(() => {
    let isWanted = true
    setErrorMessage(undefined)
    loadEvidence(subject).then(
      (loaded) => isWanted && setFrames(loaded),
      (error) => isWanted && setErrorMessage(getErrorMessage(error)),
    )
    return () => (isWanted = false)
  }, [subject, view])

  const position = view.tasks.findIndex(({ id }) => id === subject)
  const task = view.tasks[position]
  const isRecorded = ({ frame, turn }: Draft): boolean => turn <= (frames.find(({ id }) => id === frame)?.turns ?? 0)
  const unrecorded = drafts.filter((draft) => draft.subject === subject && !isRecorded(draft))
  return (
    <>
      <header>
        <div class="spread">
          <h2>{task?.title ?? view.spans.find((span) => span.subject === subject)?.name}</h2>
          <IconButton icon="close" label="Back to the overview" onClick={() => select(undefined)} />
        </div>
        {task && <TaskDetails task={task} />}
        {(errorMessage ?? task?.error) && <p class="callout bad">{errorMessage ?? task?.error}</p>}
      </header>
      <Links title="Needs" tasks={task?.needs.flatMap((need) => view.tasks[need] ?? []) ?? []} select={select} />
      <Links title="Needed by" tasks={view.tasks.filter(({ needs }) => needs.includes(position))} select={select} />
      <Approvals approvals={view.approvals.filter((approval) => approval.task === subject)} select={select} />
      <Notes notes={view.notes.filter((note) => note.task === subject)} select={select} />
      <ExpandableList
        of={frames}
        each={(conversation) => <Conversation key={conversation.id} frame={conversation} />}
      />
      {unrecorded.length > 0 && (
        <Section title="Writing now">
          {unrecorded.map((draft) => (
            <DraftText key={`${draft.frame} ${draft.turn}`} draft={draft} />
          ))}
        </Section>
      )}
      {task && !['completed', 'failed', 'skipped'].includes(task.state) && steer?.(task.id)}
    </>
  )
}

function TaskDetails({ task }: { task: TaskView }): JSX.Element {
  const { state, marks = [], startedAt, endedAt, tokens, cost, retries } = task
  const facts = [
    ...marks,
    startedAt && endedAt && formatDuration(endedAt - startedAt),
    tokens && `${formatCompactNumber(tokens)} tokens`,
    cost !== undefined && formatCost(cost),
    retries && `${retries} ${retries === 1 ? 'retry' : 'retries'}`,
  ]
  return (
    <p class="task-facts">
      <Pill state={state} /> <span class="muted">{facts.filter(Boolean).join(' · ')}</span>
    </p>
  )
}

function Links({
  title,
  tasks,
  select,
}: {
  title: string
  tasks: TaskView[]
  select: Focus['select']
}): JSX.Element | null {
  if (tasks.length === 0) return null
  const renderLink = (task: TaskView): JSX.Element => (
    <button key={task.id} type="button" class="chip" onClick={() => select(task.id)}>
      <StateIcon state={task.state} />
      <span>{task.title}</span>
    </button>
  )
  return (
    <Section title={title}>
      <div class="chips">
        <ExpandableList of={tasks} first={6} each={renderLink} />
      </div>
    </Section>
  )
}

export interface RunPageProps {
  view: RunView
  loadEvidence(subject: string): Promise<ConversationEvidence[]>
  drafts?: Draft[]
  actions?: ComponentChildren
  banner?: ComponentChildren
  /** Renders controls below a task that has not ended. */
  steer?(task: string): ComponentChildren
}
