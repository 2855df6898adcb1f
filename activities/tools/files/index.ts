import type { Tool } from '../define-tool.ts'
import { fileEdit } from './file-edit.ts'
import { fileRead } from './file-read.ts'
import { fileWrite } from './file-write.ts'
import { glob } from './glob.ts'
import { grep } from './grep.ts'

export const FILE_TOOLS: readonly Tool[] = [fileRead, fileWrite, fileEdit, grep, glob]
