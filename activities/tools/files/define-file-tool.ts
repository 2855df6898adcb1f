import { z } from 'zod'
import { toSingleLine } from '../../../common/util/text.ts'
import { defineTool, type Tool, type ToolConfig, type ToolContext } from '../define-tool.ts'
import { type ResolvedPath, resolveToolPath } from './confinement.ts'
import { getErrorAdvice } from './errors.ts'

export const pathSchema = z.string().describe('Absolute, or relative to the working directory.')

interface FileToolConfig<Input> extends Omit<ToolConfig<Input>, 'execute' | 'preview'> {
  run(location: ResolvedPath, input: Input, context: ToolContext): Promise<string>
  /** Returns the preview of `run`. Has no side effects, and throws the same errors as `run`. */
  previewChange?(location: ResolvedPath, input: Input): Promise<string>
}

/** Defines a tool that receives a validated `ResolvedPath`. Known errors become error results that name `input.path`. */
export function defineFileTool<Input extends { path?: string }>(config: FileToolConfig<Input>): Tool<Input> {
  const { run, previewChange, ...declaration } = config
  return defineTool({
    ...declaration,
    execute: (input, context) => runFileAction(run, input, context),
    ...(previewChange && {
      async preview(input, context) {
        const { data, isError } = await runFileAction(previewChange, input, context)
        return isError ? `This call would fail and change nothing: ${data}` : data
      },
    }),
  })
}

async function runFileAction<Input extends { path?: string }>(
  action: FileToolConfig<Input>['run'],
  input: Input,
  context: ToolContext,
): Promise<{ data: string; isError?: true }> {
  const path = input.path || '.'
  try {
    return { data: await action(await resolveToolPath(path, context), input, context) }
  } catch (error) {
    const advice = getErrorAdvice(error)
    if (advice === undefined) throw error
    return { data: `"${toSingleLine(path, 200)}" ${advice}`, isError: true }
  }
}
