import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'

const ROOT = join(__dirname, '../../..')
const DIRECTORIES = 'activities cli client common evaluation history http platform viewer worker workflows'.split(' ')

/**
 * Codes appear in helpers, tuples and constants, so every matching string counts as one unless it is excluded below.
 */
const CODE = /(?<=')[A-Z]{2,}(?:_[A-Z]+)+(?=')|(?<=(?:FermataError\(|createErrorInfo\(|code:)\s*')[A-Z]+(?=')/g
const VARIABLE =
  /^(FERMATA|AWS|AZURE|GITHUB)_|^(?!INVALID|MISSING).+_(API_KEY|BASE_URL)$|_PROXY$|^TEMPORAL_(ADDRESS|NAMESPACE|CLI)$/
const FOREIGN_CODES = [
  ...['ALLOW_ALL', 'AUTO_UPGRADE', 'BUFFER_ONE', 'CANCEL_OTHER', 'REJECT_DUPLICATE', 'REQUEST_CANCEL'], // Temporal's policies
  ...['FINISH_REASON_UNSPECIFIED', 'MAX_TOKENS'], // Gemini's stop reasons
  ...['EAI_AGAIN', 'ELOOP', 'UND_ERR_CONNECT_TIMEOUT', 'MULTIPLE_DOCS'], // Codes of Node and of the YAML parser
  'TEAM_FILE', // A placeholder in printed commands
]

test('the error code page documents exactly the codes in the source', () => {
  const source = DIRECTORIES.flatMap((directory) =>
    readdirSync(join(ROOT, directory), { recursive: true, encoding: 'utf8' })
      .filter((path) => path.endsWith('.ts'))
      .map((path) => readFileSync(join(ROOT, directory, path), 'utf8')),
  ).join('\n')
  const codes = [...new Set(source.match(CODE))].filter((code) => !VARIABLE.test(code) && !FOREIGN_CODES.includes(code))
  const page = readFileSync(join(ROOT, 'docs/errors.md'), 'utf8')
  const rows = [...page.matchAll(/^\| `([A-Z_]+)` +\| \S.* \| \S.* \|$/gm)].map(([, code]) => code!)

  expect({
    notOnThePage: codes.filter((code) => !rows.includes(code)),
    notInTheSource: rows.filter((code) => !codes.includes(code)),
    listedTwice: rows.filter((code, i) => rows.indexOf(code) < i),
  }).toEqual({ notOnThePage: [], notInTheSource: [], listedTwice: [] })
})
