import type { JSX } from 'preact'
import { useMemo, useState } from 'preact/hooks'
import type { Json, JsonObject } from '../../../common/conversation/messages.ts'
import { isRecord } from '../../../common/util/fields.ts'
import { Icon } from '../parts.tsx'
import { EscapedText, escapeForDisplay } from '../visible.tsx'

/** Larger content is rendered as one JSON block, which is much faster than a tree. */
const MAX_TREE_CHARS = 200_000
const TASK_PARTS = ['tasks', 'task', 'next', 'completed']
const DIFF = /^--- .*\n\+\+\+ .*\n@@ /
const LINE_CLASSES: Record<string, string> = { '+': 'added', '-': 'removed', '@': 'muted' }

/** Renders all of `content`, with no truncation or redaction, because a decision is bound to its hash. */
export function HashedContent({ content, hash }: { content: JsonObject; hash?: string }): JSX.Element {
  const json = JSON.stringify(content, null, 2)
  const isLarge = json.length > MAX_TREE_CHARS
  const [asJson, setAsJson] = useState(isLarge)
  const body = useMemo(
    () =>
      asJson ? (
        <pre>
          <EscapedText text={json} />
        </pre>
      ) : (
        <Parts content={content} />
      ),
    [json, asJson],
  )
  return (
    <div class="hashed">
      {body}
      {hash && (
        <p class="spread muted">
          <small title="This page worked the hash out again from the content above">
            SHA-256 <code>{hash}</code>
          </small>
          {!isLarge && (
            <button type="button" class="more" onClick={() => setAsJson(!asJson)}>
              {asJson ? 'Show as fields' : 'Show as JSON'}
            </button>
          )}
        </p>
      )}
    </div>
  )
}

/** Renders `preview` first. `rawInput` differs from `input` only by the tool's schema, so it is collapsed. */
function Parts({ content: { preview, rawInput, ...rest } }: { content: JsonObject }): JSX.Element {
  const parts = Object.entries(preview === undefined ? rest : { preview, ...rest })
  const isIdentity = ([key, value]: [string, Json]): boolean => key !== 'preview' && typeof value !== 'object'
  return (
    <>
      {parts
        .filter((part) => !isIdentity(part))
        .map(([key, value]) => (
          <div key={key}>
            <h3>{escapeForDisplay(key)}</h3>
            <Part name={key} value={value} />
          </div>
        ))}
      {rawInput !== undefined && (
        <details>
          <summary class="muted">
            <Icon name="chevron" /> rawInput: as the model wrote it, before the tool's schema
          </summary>
          <Value value={rawInput} />
        </details>
      )}
      <InlineFields fields={parts.filter(isIdentity)} />
    </>
  )
}

function Part({ name, value }: { name: string; value: Json }): JSX.Element {
  if (name === 'preview' && typeof value === 'string' && DIFF.test(value)) return <Diff text={value} />
  const tasks = [value].flat()
  if (!TASK_PARTS.includes(name) || tasks.length === 0 || !tasks.every(isRecord)) return <Value value={value} />
  return (
    <ol class="plan">
      {(tasks as JsonObject[]).map(({ title = null, description, ...rest }, index) => (
        <li key={index}>
          <strong>
            <Value value={title} />
          </strong>
          {description !== undefined && <Value value={description} />}
          <InlineFields fields={Object.entries(rest)} />
        </li>
      ))}
    </ol>
  )
}

function InlineFields({ fields }: { fields: [string, Json][] }): JSX.Element | null {
  if (fields.length === 0) return null
  return (
    <div class="identity">
      {fields.map(([key, value]) => (
        <div key={key}>
          <span class="muted">{escapeForDisplay(key)}</span> <Value value={value} />
        </div>
      ))}
    </div>
  )
}

function Fields({ value }: { value: JsonObject | Json[] }): JSX.Element {
  const isList = Array.isArray(value)
  return (
    <dl class={`fields ${isList ? 'list' : ''}`}>
      {Object.entries(value).flatMap(([key, inner]) => [
        <dt key={`key ${key}`}>{isList ? Number(key) + 1 : <EscapedText text={key} />}</dt>,
        <dd key={`value ${key}`}>
          <Value value={inner} />
        </dd>,
      ])}
    </dl>
  )
}

function Value({ value }: { value: Json }): JSX.Element {
  if (typeof value === 'string' && /\S/.test(value)) {
    return (
      <span class={value.includes('\n') ? 'string block' : 'string'}>
        <EscapedText text={value} />
      </span>
    )
  }
  const isBrief = Array.isArray(value) && value.every((each) => typeof each !== 'object' && String(each).length < 40)
  if (typeof value === 'object' && value !== null && !isBrief && Object.keys(value).length > 0)
    return <Fields value={value} />
  return (
    <code class="literal">
      <EscapedText text={JSON.stringify(value)} />
    </code>
  )
}

function Diff({ text }: { text: string }): JSX.Element {
  const lines = text.split(/(?<=\n)/).map((line, index) => (
    <span key={index} class={index < 2 ? 'muted' : LINE_CLASSES[line.charAt(0)]}>
      <EscapedText text={line} />
    </span>
  ))
  return <pre class="diff">{lines}</pre>
}
