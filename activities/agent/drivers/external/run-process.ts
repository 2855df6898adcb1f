import type { ToolContext } from '../../../tools/define-tool.ts'
import type { ProcessBackend } from './backend.ts'
import type { Report } from './calls.ts'
import { Program } from './program.ts'

/** Runs the program to completion, and returns its standard output as the answer. */
export async function runProcess(backend: ProcessBackend, prompt: string, context: ToolContext): Promise<Report> {
  const { input = 'stdin', args = [] } = backend
  const program = new Program({ ...backend, args: input === 'argument' ? [...args, prompt] : args }, context)
  let text = ''
  program.stdout.setEncoding('utf8').on('data', (chunk: string) => {
    if (program.countOutput(chunk)) text += chunk
  })
  program.stdin.end(input === 'stdin' ? prompt : undefined)

  const failure = await program.terminateOnAbort(context.abortSignal, program.ended)
  if (failure) throw failure
  return { type: 'answered', text, tokens: 0 }
}
