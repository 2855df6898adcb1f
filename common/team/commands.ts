import type { Json } from '../conversation/messages.ts'
import { json } from '../tasks/task-spec.ts'
import { type ErrorInfo, FermataError } from '../util/errors.ts'
import { checkFields, type Fields, isRecord, required, text, wholeNumber } from '../util/fields.ts'
import { LIMITS } from '../util/limits.ts'
import { type BoardItem, countChars } from './team-state.ts'

export interface Write {
  key: string
  /** With no value, the key is deleted. */
  value?: Json
  /** It expires when this many more tasks have completed. */
  ttlTurns?: number
}

export interface Post {
  /** Default `*`: every subscriber of `type`, or for a plain message every teammate. */
  to?: string
  /** Default `message`, the type of a plain message. */
  type?: string
  payload?: Json
}

/** A command on the team state, from an agent or an external client. The workflow executes it. */
export type TeamCommand =
  | ({ act: 'write' } & Write)
  | ({ act: 'post' } & Post)
  | { act: 'read'; key: string }
  | { act: 'summary'; prefix?: string }
  | { act: 'read_mail' }
  | { act: 'group'; name: string; members: string[] }
  | ({ act: 'create_item' } & Pick<BoardItem, 'subject' | 'description'>)
  | ({ act: 'update_item' } & Pick<BoardItem, 'id'> & Partial<Pick<BoardItem, 'status' | 'owner' | 'output'>>)
  | ({ act: 'list_items' } & Partial<Pick<BoardItem, 'status' | 'owner'>>)
  /** `address` is the mailbox id of a sub-agent. A teammate who is delegated to has none. */
  | { act: 'spawn'; agent: string; prompt: string; title: string; address?: string }

/** A command of a code agent or client. `basedOn` is the version at which a handler read the key that it writes. */
export type Publication =
  (Extract<TeamCommand, { act: 'write' }> & { basedOn?: number }) | Extract<TeamCommand, { act: 'post' }>

/** The result of one handler invocation. `message` is absent when the handler ran for a task. */
export interface HandlerResult {
  message?: { id: string; type: string }
  publications: Publication[]
  fault?: ErrorInfo
}

export const MAIL = 'message'
export const ERROR = 'error'
export const EVERYONE = '*'

const CODE = 'INVALID_INPUT'
const WRITE_FIELDS: Fields<Write> = { key: required(text(300)), value: json, ttlTurns: wholeNumber(1, LIMITS.tasks) }
const POST_FIELDS: Fields<Post> = { to: text(200), type: text(200), payload: json }

export function checkWrite(given: unknown): Publication {
  const write = checkFields<Write>(given, WRITE_FIELDS, CODE, 'A write')
  // `checkFields` drops a null, which here is a value.
  return assertWithinSizeLimit({ act: 'write', ...write, value: isRecord(given) ? (given.value as Json) : undefined })
}

export function checkPost(given: unknown): Publication {
  return assertWithinSizeLimit({ act: 'post', ...checkFields<Post>(given, POST_FIELDS, CODE, 'A message') })
}

function assertWithinSizeLimit<Value extends TeamCommand>(command: Value): Value {
  const chars = countChars(command)
  if (chars <= LIMITS.teamValueChars) return command
  throw new FermataError(
    'VALUE_TOO_LARGE',
    `A message or shared value of ${chars} characters passes the limit of ${LIMITS.teamValueChars}. Pass it as a task's result or in a file.`,
  )
}
