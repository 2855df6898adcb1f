import { createReadStream } from 'node:fs'
import { FermataError } from '../../common/util/errors.ts'
import { LIMITS } from '../../common/util/limits.ts'
import { createInvalidFileError, decodeText } from '../../worker/config/read-file.ts'
import { createFileError, createUsageError } from '../errors.ts'
import type { GoalFlags } from '../flags.ts'
import { printNotice } from '../terminal/output.ts'

const STANDARD_INPUT = '-'

/** With both flags, the content of `goalFile` is appended to `goal`. */
export async function readGoal({ goal, goalFile }: GoalFlags): Promise<string> {
  if (goal === STANDARD_INPUT && goalFile === STANDARD_INPUT) {
    throw createUsageError('Standard input can be read once. Give - to either --goal or --goal-file.')
  }
  const parts = [goal === STANDARD_INPUT ? await readGoalText(goal) : goal, goalFile && (await readGoalText(goalFile))]
  if (parts.some(Boolean)) return parts.filter(Boolean).join('\n\n')
  throw createUsageError('There is no goal. Give --goal TEXT, --goal-file FILE, or --goal - to read standard input.')
}

/** Normalizes line endings and trims whitespace, so that the goal does not depend on how `path` was saved. */
async function readGoalText(path: string): Promise<string> {
  const source = path === STANDARD_INPUT ? 'standard input' : path
  if (path === STANDARD_INPUT && process.stdin.isTTY) printNotice('Type the goal, then Ctrl-D on a line of its own.')
  const bytes = await readUpToLimit(path === STANDARD_INPUT ? process.stdin : createReadStream(path), source)
  const text = decodeText(bytes, source).replace(/\r\n?/g, '\n').trim()
  if (text.includes('\0')) throw createInvalidFileError(`The goal in ${source} is not plain text. Save it as UTF-8.`)
  if (!text) throw createInvalidFileError(`The goal in ${source} is empty.`)
  return text
}

async function readUpToLimit(stream: AsyncIterable<Buffer>, source: string): Promise<Buffer> {
  const chunks: Buffer[] = []
  let size = 0
  try {
    for await (const chunk of stream) {
      chunks.push(chunk)
      size += chunk.length
      if (size > LIMITS.inputBytes) break
    }
  } catch (error) {
    throw createFileError('read', source, error)
  }
  if (size <= LIMITS.inputBytes) return Buffer.concat(chunks)
  throw new FermataError(
    'INPUT_TOO_LARGE',
    `The goal in ${source} exceeds the limit of ${LIMITS.inputBytes} bytes. Let a tool read it instead.`,
  )
}
