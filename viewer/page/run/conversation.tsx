import type { ComponentChildren, JSX } from 'preact'
import type { ConversationEvidence, EvidenceItem } from '../../types.ts'
import { formatCompactNumber, formatDuration } from '../format.ts'
import { ExpandableList, Icon, Pill, Section } from '../parts.tsx'

function getTitle({ agent, role, parentAgent }: ConversationEvidence): string {
  if (role === 'reused') return 'Reused from an earlier run'
  if (role === 'judge') return `Judged by ${agent}`
  return parentAgent ? `Work of ${agent}, for ${parentAgent}` : `Work of ${agent}`
}

export function Conversation({ frame }: { frame: ConversationEvidence }): JSX.Element {
  return (
    <Section title={getTitle(frame)}>
      <div class="steps">
        <ExpandableList of={frame.items} first={60} each={(item) => <Item item={item} />} />
      </div>
    </Section>
  )
}

function Item({ item }: { item: EvidenceItem }): JSX.Element {
  if (item.type === 'call') {
    const { name, state, durationMs, edited, input, output } = item
    const outcome = state === 'completed' ? formatDuration(durationMs ?? 0) : <Pill state={state} />
    return (
      <Step icon="tool" name={<code>{name}</code>} facts={[edited && 'edited · ', outcome]} isOpen={state === 'failed'}>
        {input && [<pre key="input">{input}</pre>, output && <pre key="output">{output}</pre>]}
      </Step>
    )
  }
  const text = item.text && <div class="prose">{item.text}</div>
  if (item.type !== 'reply')
    return (
      <Step icon="text" name={item.label} isOpen={item.type === 'note'}>
        {text}
      </Step>
    )
  const { model, usage, durationMs } = item
  const facts = `${formatCompactNumber(usage.input_tokens)} in · ${formatCompactNumber(usage.output_tokens)} out · ${formatDuration(durationMs)}`
  return (
    <Step icon="model" name={model} facts={facts} isOpen>
      {text}
    </Step>
  )
}

interface StepProps {
  icon: 'tool' | 'model' | 'text'
  name: ComponentChildren
  facts?: ComponentChildren
  isOpen?: boolean
  children: ComponentChildren
}

function Step({ icon, name, facts, isOpen, children }: StepProps): JSX.Element {
  const line = (
    <>
      <Icon name={icon} />
      <span class="step-name">{name}</span>
      <small class="muted">{facts}</small>
    </>
  )
  if (!children) return <div class="step-line">{line}</div>
  return (
    <details open={isOpen}>
      <summary class="step-line">
        {line}
        <Icon name="chevron" />
      </summary>
      {children}
    </details>
  )
}
