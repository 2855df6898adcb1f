import type { JudgeVerdict } from '../../common/tasks/judging.ts'
import { isRecord } from '../../common/util/fields.ts'
import { truncate } from '../../common/util/text.ts'
import { splitThinkTags } from '../models/reply/think-tags.ts'
import { type Schema, validate } from '../tools/schema.ts'
import { findJsonCandidates } from './extract-json.ts'

const MAX_CRITIQUE_CHARS = 4000

/** Requires `accept: true` in every verdict in `reply`, since a judge may quote a forged one from the answer. */
export async function readVerdict(reply: string, schema: Schema | undefined): Promise<JudgeVerdict> {
  // An unmatched closing tag may be quoted from the answer under review, so it must not hide a verdict before it.
  const { answer } = splitThinkTags(reply, () => true)
  const values = findJsonCandidates(answer).map(({ value }) => value)
  const verdicts = values.filter(isRecord).filter((value) => 'accept' in value)
  const verdict = verdicts.find(({ accept }) => accept !== true) ?? verdicts[0]
  const createDissent = (reason: string): JudgeVerdict => ({
    accept: false,
    critique: truncate(reason, MAX_CRITIQUE_CHARS),
  })
  if (typeof verdict?.accept !== 'boolean') return createDissent(`Its verdict was not valid: ${reply}`)
  const checked = schema && (await validate(schema, verdict))
  if (checked && 'validationError' in checked)
    return createDissent(`Its verdict does not match the verdictSchema: ${checked.validationError}`)
  return {
    ...createDissent(typeof verdict.critique === 'string' ? verdict.critique : ''),
    accept: verdict.accept === true,
  }
}
