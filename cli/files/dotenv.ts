import { statSync } from 'node:fs'
import { parseEnv } from 'node:util'
import { PROVIDERS } from '../../activities/models/providers.ts'
import { isLoopback, parseHttpURL } from '../../common/policy/egress.ts'
import { formatNames } from '../../common/util/text.ts'
import { createInvalidFileError, readText } from '../../worker/config/read-file.ts'

const DEFAULT_PATH = '.env'
const TRUST_ADVICE = `If you trust the file, pass --dotenv ${DEFAULT_PATH} or set FERMATA_DOTENV=${DEFAULT_PATH} in your shell`

const CREDENTIAL_NAME = /_(KEYS?|KEY_ID|TOKEN|SECRET|PASSWORD)$/
const SAFE_NAME =
  /^(FERMATA_(MODEL|LOG_LEVEL|DEBUG)|TEMPORAL_NAMESPACE|AWS_(DEFAULT_)?REGION|AZURE_OPENAI_(DEPLOYMENT|API_VERSION))$/
const URL_VARIABLES = Object.values(PROVIDERS).flatMap(({ urlVariable }) => urlVariable ?? [])

export interface LoadedDotenv {
  path: string
  loadedNames: string[]
  /** Variables that Fermata does not read, and that an untrusted `.env` may not set. */
  skippedNames: string[]
}

/**
 * Sets the variables that `process.env` lacks. An explicitly specified file is fully trusted. A discovered `.env` may
 * come from an untrusted checkout, so it cannot select an executable or a remote host.
 */
export async function loadDotenv(flag: string | false | undefined): Promise<LoadedDotenv | undefined> {
  if (flag === false) return undefined
  const explicitPath = flag ?? (process.env.FERMATA_DOTENV || undefined)
  // A directory named `.env` is a Python virtual environment.
  if (!explicitPath && !statSync(DEFAULT_PATH, { throwIfNoEntry: false })?.isFile()) return undefined
  const path = explicitPath ?? DEFAULT_PATH
  // `parseEnv` can return an indented comment, or any other text before an "=", as a name.
  const variables = Object.entries(parseEnv(await readText(path))).filter(([name]) => /^[\w.-]+$/.test(name))
  const unset = variables.flatMap(([name, value]) => (value && !(name in process.env) ? [[name, value] as const] : []))
  const allowed = Object.fromEntries(unset.filter(([name, value]) => explicitPath || isSafeVariable(name, value)))
  const skippedNames = unset.map(([name]) => name).filter((name) => !Object.hasOwn(allowed, name))

  // Skipping one of these variables would send prompts, and an API key meant for a gateway, to a different endpoint.
  const endpointNames = skippedNames.filter((name) => /^(FERMATA|TEMPORAL)_/.test(name) || URL_VARIABLES.includes(name))
  if (endpointNames.length > 0) {
    throw createInvalidFileError(
      `${path} sets ${formatNames(endpointNames)}, which could select another host or executable. ${TRUST_ADVICE}. To ignore it, pass --no-dotenv.`,
    )
  }
  Object.assign(process.env, allowed)
  return { path, loadedNames: Object.keys(allowed), skippedNames }
}

export function formatSkippedVariables({ path, skippedNames }: LoadedDotenv): string {
  return `Not loaded from ${path}: ${formatNames(skippedNames)}. ${TRUST_ADVICE}.`
}

function isSafeVariable(name: string, value: string): boolean {
  if (name === 'TEMPORAL_ADDRESS') return isLoopbackUrl(`http://${value}`) && /^[\w.[\]:-]+$/.test(value)
  return URL_VARIABLES.includes(name) ? isLoopbackUrl(value) : CREDENTIAL_NAME.test(name) || SAFE_NAME.test(name)
}

function isLoopbackUrl(text: string): boolean {
  const url = parseHttpURL(text)
  return url !== undefined && isLoopback(url)
}
