import { spawnSync } from 'node:child_process'
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'

const ROOT = join(__dirname, '../../..')
const FENCE = /^ *```(\w*).*\n([\s\S]*?)^ *```/gm

const listPages = (directory: string) =>
  readdirSync(join(ROOT, directory), { recursive: true, encoding: 'utf8' })
    .filter((path) => path.endsWith('.md'))
    .map((path) => `${directory}/${path}`)
const PAGES = ['README.md', ...listPages('docs'), ...listPages('examples')]
const readPage = (page: string) => readFileSync(join(ROOT, page), 'utf8')

interface Snippet {
  page: string
  extension: string
  /** Blank lines preserve the snippet's position, so that tsc reports the page's line numbers. */
  code: string
}

function extractSnippets(page: string, text: string): Snippet[] {
  return [...text.matchAll(FENCE)].flatMap(({ 1: name, 2: code, index }) => {
    const language = { ts: 'ts', typescript: 'ts', js: 'js', javascript: 'js' }[name!]
    if (!language) return []
    const extension = (/= require\(/.test(code!) ? 'c' : 'm') + language
    return { page, extension, code: '\n'.repeat(text.slice(0, index).split('\n').length) + code }
  })
}

/** Compiles each snippet as a separate module, in a project that has the package installed. */
function listTypeErrors(snippets: Snippet[]): string[] {
  const directory = mkdtempSync(join(tmpdir(), 'fermata-snippets-'))
  try {
    const project = join(directory, 'project')
    mkdirSync(join(project, 'node_modules'), { recursive: true })
    symlinkSync(join(ROOT, 'node_modules'), join(directory, 'node_modules'))
    symlinkSync(ROOT, join(project, 'node_modules/fermata-agents'))
    copyFileSync(join(__dirname, 'free-names.d.ts'), join(project, 'free-names.d.ts'))
    for (const [i, { extension, code }] of snippets.entries()) writeFileSync(join(project, `${i}.${extension}`), code)
    const compilerOptions = {
      ...{ target: 'es2023', module: 'node20', moduleDetection: 'force', types: ['node', 'jest'] },
      ...{ strict: true, allowJs: true, checkJs: true, skipLibCheck: true, noEmit: true },
    }
    writeFileSync(join(project, 'tsconfig.json'), JSON.stringify({ compilerOptions }))
    const { stdout, stderr, status } = spawnSync(join(ROOT, 'node_modules/.bin/tsc'), ['--pretty', 'false'], {
      cwd: project,
      encoding: 'utf8',
    })
    if (!stdout) throw new Error(`tsc ended with ${status}, and reported nothing. ${stderr}`)
    return stdout
      .replace(/^(\d+)\.\w+\((\d+),\d+\)/gm, (_, i, line) => `${snippets[i]!.page}:${line}`)
      .trim()
      .split(/\n(?! )/)
  } finally {
    rmSync(directory, { recursive: true })
  }
}

/** Uses GitHub's slug algorithm. */
function listAnchors(text: string): string[] {
  const slugs = [...text.replace(FENCE, '').matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading!
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, '')
      .replaceAll(' ', '-'),
  )
  return slugs.map((slug, i) => {
    const earlier = slugs.slice(0, i).filter((each) => each === slug).length
    return earlier > 0 ? `${slug}-${earlier}` : slug
  })
}

function listBrokenLinks(page: string, text: string): string[] {
  const prose = text.replace(FENCE, '').replace(/`[^`\n]*`/g, '')
  const links = prose.match(/(?<=\]\(|(?:src|srcset|href)=")(?![a-z]+:)[^\s)"]+/g) ?? []
  const isResolvable = (link: string) => {
    const [path, anchor] = decodeURIComponent(link).split('#')
    const target = path ? join(dirname(page), path) : page
    return existsSync(join(ROOT, target)) && (!anchor || listAnchors(readPage(target)).includes(anchor))
  }
  return links.filter((link) => !isResolvable(link)).map((link) => `${page}: ${link}`)
}

test('every snippet compiles against the public entry points', () => {
  // These errors must be reported, which shows that both languages are checked and that no free name is `any`.
  const freeNames = readPage('test/e2e/docs/free-names.d.ts').match(/(?<=const )\w+/g)!
  const faults = freeNames.map((name) => `${name}.noSuchThing\n`).join('')
  const control = ['ts', 'js'].flatMap((language) => extractSnippets('control', `\`\`\`${language}\n${faults}\`\`\``))

  const errors = listTypeErrors([...control, ...PAGES.flatMap((page) => extractSnippets(page, readPage(page)))])
  expect(errors.filter((error) => !error.startsWith('control:'))).toEqual([])
  expect(errors).toHaveLength(2 * freeNames.length)
})

test('every relative link and anchor resolves', () => {
  expect(listBrokenLinks('docs/runs.md', '[a](absent.md) [b](#absent) [c](../README.md) [d](#results)')).toHaveLength(2)
  expect(PAGES.flatMap((page) => listBrokenLinks(page, readPage(page)))).toEqual([])
})
