import { randomBytes } from 'node:crypto'
import { z } from 'zod'

export const toolInput = z.object({ key: z.string(), chars: z.number() })

let executionCount = 0

/** The body of every tool. Its text is random so that no store can deduplicate it. */
export async function executeTool({ chars }: { chars: number }): Promise<string> {
  executionCount++
  return randomBytes(Math.ceil(chars * 0.75))
    .toString('base64')
    .slice(0, chars)
}

export const getToolExecutionCount = (): number => executionCount
