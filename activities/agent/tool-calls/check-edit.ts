import type { Json } from '../../../common/conversation/messages.ts'
import { type Edit, getEditedArguments } from '../../../common/protocol/approvals.ts'
import { isRecord } from '../../../common/util/fields.ts'
import { formatNames, truncate } from '../../../common/util/text.ts'
import type { Tool } from '../../tools/define-tool.ts'
import { validate } from '../../tools/schema.ts'
import { toJson } from './review.ts'

/** Returns why a reviewer's arguments cannot run as they were approved, or `undefined` if they can. */
export async function getEditError(tool: Tool, edit: Edit): Promise<string | undefined> {
  const rawInput = getEditedArguments(edit) ?? {}
  const parsed = await validate(tool.inputSchema, structuredClone(rawInput))
  if ('validationError' in parsed) return `The edited arguments are not valid: ${parsed.validationError}`

  const output: Json = JSON.parse(toJson(parsed.value) ?? 'null')
  const { properties } = tool.spec.inputSchema
  const isKnown = (key: string): boolean =>
    [properties, output].some((each) => isRecord(each) && Object.hasOwn(each, key))
  const unknown = Object.keys(rawInput).filter((key) => !isKnown(key))
  if (unknown.length > 0) return `The edit has ${formatNames(unknown)}, which the tool "${tool.name}" does not take.`
  if (edit.rawInput || containsValues(output, rawInput)) return undefined
  return `The tool's schema would turn the edited input into ${truncate(JSON.stringify(output), 400)}. Send the edit as { rawInput }, in the form that the model writes.`
}

/** Whether `output` contains every value of `written`. It may have additional keys from the schema's defaults. */
function containsValues(output: Json | undefined, rawInput: Json): boolean {
  if (Array.isArray(rawInput))
    return (
      Array.isArray(output) &&
      output.length === rawInput.length &&
      rawInput.every((item, index) => containsValues(output[index], item))
    )
  if (!isRecord(rawInput)) return output === rawInput
  return isRecord(output) && Object.entries(rawInput).every(([key, value]) => containsValues(output[key], value))
}
