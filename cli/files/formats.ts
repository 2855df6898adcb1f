import { createRequire } from 'node:module'
import { resolve } from 'node:path'
import { getErrorMessage } from '../../common/util/errors.ts'
import { isRecord } from '../../common/util/fields.ts'
import { createInvalidFileError, DATA_PARSERS, type Parsers, readData } from '../../worker/config/read-file.ts'
import { reserveStdout } from '../terminal/output.ts'

const PARSERS: Parsers = {
  ...DATA_PARSERS,
  ...Object.fromEntries(['.js', '.mjs', '.cjs', '.ts', '.mts', '.cts'].map((extension) => [extension, loadModule])),
}

/** Returns the parsed content of the data file at `path`, or the export of the module at `path`. */
export function readValue(path: string): Promise<unknown> {
  return readData(path, PARSERS)
}

/** `nativeModules` matches only inside node_modules. In a clone or a linked package, jiti uses what `require` has cached. */
function preloadEntryPoints(): void {
  if (import.meta.url.includes('/node_modules/')) return
  const require = createRequire(import.meta.url)
  for (const subpath of ['', '/client', '/worker', '/testing', '/http', '/eval']) require(`fermata-agents${subpath}`)
}

/** Returns the default export, or else the exports named `team`, `orchestrator`, `mcpServers` and `tasks`. */
async function loadModule(_text: string, path: string): Promise<unknown> {
  const { createJiti } = await import('jiti')
  reserveStdout()
  try {
    preloadEntryPoints()
    // Without `nativeModules`, a `require` in a TypeScript file would transpile a second copy of this package.
    const jiti = createJiti(resolve(path), { fsCache: false, interopDefault: false, nativeModules: ['fermata-agents'] })
    const exported = await jiti.import(resolve(path), { default: true })
    if (!isRecord(exported) || !('team' in exported || 'tasks' in exported)) return exported
    // Ignore the module's other named exports, such as its tools.
    const isNamespace = exported.__esModule === true || Symbol.toStringTag in exported
    const { team, orchestrator, mcpServers, tasks } = exported
    return isNamespace ? { team, orchestrator, mcpServers, tasks } : exported
  } catch (error) {
    throw createInvalidFileError(`it could not be loaded: ${getErrorMessage(error).replace(/\nRequire stack:.*/s, '')}`)
  }
}
