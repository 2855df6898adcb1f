import { createRequire } from 'node:module'
import { FermataError, getErrorMessage } from '../../../common/util/errors.ts'

const require = createRequire(import.meta.url)

export type Sdk = typeof import('@modelcontextprotocol/sdk/client/index.js') &
  typeof import('@modelcontextprotocol/sdk/client/streamableHttp.js') &
  typeof import('@modelcontextprotocol/sdk/shared/stdio.js') &
  typeof import('@modelcontextprotocol/sdk/types.js')

let loaded: Sdk | undefined

/** Loads the SDK lazily, because it is an optional peer dependency. Throws `MISSING_PACKAGE` if loading fails. */
export function loadSdk(): Sdk {
  try {
    loaded ??= {
      ...require('@modelcontextprotocol/sdk/client/index.js'),
      ...require('@modelcontextprotocol/sdk/client/streamableHttp.js'),
      ...require('@modelcontextprotocol/sdk/shared/stdio.js'),
      ...require('@modelcontextprotocol/sdk/types.js'),
    }
    return loaded as Sdk
  } catch (error) {
    throw new FermataError(
      'MISSING_PACKAGE',
      `MCP needs a package: run "npm install @modelcontextprotocol/sdk". (${getErrorMessage(error).split('\n')[0]})`,
    )
  }
}

/** Loads the SDK's Ajv dependency. The SDK's wrapper supports only draft 7, but MCP defaults to 2020-12. */
export function loadAjv(dialect: 'draft-07' | '2020-12'): typeof import('ajv').Ajv {
  const requireAsSdk = createRequire(require.resolve('@modelcontextprotocol/sdk/types.js'))
  return requireAsSdk(dialect === '2020-12' ? 'ajv/dist/2020' : 'ajv').default
}
