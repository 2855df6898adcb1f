import { resolve } from 'node:path'
import { type Command, Option } from 'commander'
import { quote } from 'shlex'
import { createAction } from '../action.ts'
import { createUsageError } from '../errors.ts'
import { parseNonBlank } from '../flags.ts'
import { runNpm } from '../init/package.ts'
import { canPrompt, isTextOutput, printLine, printNotice, type Report } from '../terminal/output.ts'
import { promptForLine } from '../terminal/prompt.ts'
import { color, formatMarked, formatPlain } from '../terminal/text.ts'

/** Each key is a directory in `templates/`, copied over `templates/shared`. Each table's first key is its default. */
const TEMPLATES = {
  demo: 'reads release notes and publishes an announcement, behind an approval',
  'pr-review': 'reviews a diff for bugs and for missing tests, in parallel',
  security: 'audits source code for secrets and for injection, in parallel',
}

const MODEL_HOSTS = {
  cloud: 'a hosted model, with your key',
  ollama: 'a model on this machine, with no key',
}

interface InitFlags {
  template?: string
  provider?: string
  package?: string
  install: boolean
  run: boolean
  yes?: boolean
}

export function addInitCommand(program: Command): void {
  program
    .command('init [directory]')
    .description('create a project, and run its demo with no key')
    .addOption(new Option('--template <name>', 'what its team does (default: demo)').choices(Object.keys(TEMPLATES)))
    .addOption(
      new Option('--provider <kind>', 'where its model runs (default: cloud)').choices(Object.keys(MODEL_HOSTS)),
    )
    .option(
      '--package <source>',
      'install Fermata from this tarball or git URL (default: a copy of this one)',
      parseNonBlank,
    )
    .option('--no-install', 'only write the files')
    .option('--no-run', 'do not run the demo')
    .option('--yes', 'do not prompt, and install and run even with no terminal')
    .action(createAction(createProject))
}

async function createProject(directoryArgument: string | undefined, flags: InitFlags): Promise<Report> {
  const { assertEmptyDirectory, writeProject } = await import('../init/scaffold.ts')
  const isInteractive = canPrompt() && !flags.yes
  const directory =
    directoryArgument ??
    (isInteractive ? (await promptForText('Directory for the project [my-team]: ')) || 'my-team' : '')
  if (!directory.trim()) throw createUsageError('Name the directory for the project, as in: init my-team')
  assertEmptyDirectory(directory)
  const template = flags.template ?? (isInteractive ? await promptForChoice('Template', TEMPLATES) : 'demo')
  const provider = flags.provider ?? (isInteractive ? await promptForChoice('Provider', MODEL_HOSTS) : 'cloud')
  writeProject({ directory, template, provider, source: flags.package })

  const installed = flags.install && (flags.yes === true || canPrompt())
  const ran = installed && flags.run
  const advice = `The project is in ${directory}. Fix the error above, then run there:`
  if (installed) {
    printNotice('', 'Installing the dependencies.')
    runNpm(
      ['install', '--include=dev', '--no-audit', '--no-fund'],
      directory,
      ['ignore', 2, 2],
      `${advice} npm install`,
    )
  }
  if (ran) {
    printNotice('')
    runNpm(['run', 'demo', '--silent'], directory, ['ignore', isTextOutput() ? 1 : 2, 2], `${advice} npm run demo`)
  }
  return {
    json: { folder: resolve(directory), template, provider, installed, ran },
    lines: ['', formatMarked(color.green('Created'), `${directory} from the ${template} template.`)],
    advice: [
      'Next:',
      `  ${formatPlain(`cd ${quote(directory.replace(/^-/, './-'))}`)}`,
      ...(installed ? [] : ['  npm install']),
      ...(ran ? [] : ['  npm run demo   # the real engine on scripted replies, with no key']),
      '  npm test',
      '  npm start      # with a model, once .env names one',
    ],
  }
}

async function promptForChoice(label: string, descriptions: Record<string, string>): Promise<string> {
  const names = Object.keys(descriptions)
  const rows = Object.entries(descriptions).map(
    ([name, text], index) => `  ${index + 1}  ${name.padEnd(10)} ${color.dim(text)}`,
  )
  printLine('', ...rows)
  for (;;) {
    const answer = (await promptForText(`${label} [${names[0]}]: `)).toLowerCase() || '1'
    const choice = names.find((name, index) => answer === name || answer === String(index + 1))
    if (choice) return choice
    printLine(`Type one of the names, or a number from 1 to ${names.length}.`)
  }
}

async function promptForText(prompt: string): Promise<string> {
  const answer = await promptForLine(prompt)
  if (answer === undefined) throw createUsageError('No answer was given, so nothing was written.')
  return answer
}
