import { resolve } from 'node:path'
import { Command, InvalidArgumentError } from 'commander'
import { ENGINES, type Engine } from './engines/index.ts'
import { WORKLOADS, type Workload } from './workloads/workloads.ts'

export interface Options {
  workloads: Workload[]
  engines: Engine[]
  rounds?: number
  json?: string
  stock?: boolean
  profile?: boolean
}

const listNames = (items: { name: string }[]) => items.map(({ name }) => name)

const createListParser = (items: { name: string }[]) => (list: string) => {
  const selectedNames = list.split(',')
  if (selectedNames.some((name) => !listNames(items).includes(name)))
    throw new InvalidArgumentError(`Choose from ${listNames(items)}.`)
  return items.filter(({ name }) => selectedNames.includes(name))
}

function parsePositiveInteger(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('Give a whole number of 1 or more.')
  return Number(text)
}

/** npm runs scripts from the package's root, and sets INIT_CWD to the caller's directory. */
const resolveCallerPath = (file: string) => resolve(process.env.INIT_CWD ?? '', file)

export function readOptions(): Options {
  const command = new Command('npm run bench --')
    .option('--only <workloads>', `some of ${listNames(WORKLOADS)}`, createListParser(WORKLOADS))
    .option('--engines <engines>', `some of ${listNames(ENGINES)}`, createListParser(ENGINES))
    .option('--rounds <count>', 'rounds of every workload (default: 2 to 5, fewer for slow ones)', parsePositiveInteger)
    .option('--json <file>', 'also write every sample to this file', resolveCallerPath)
    .option('--stock', "run the Temporal server without Fermata's dynamic config")
    .option('--profile', "write a .cpuprofile for each of Fermata's threads; this slows it")
    .parse()
  const { only = WORKLOADS, engines = ENGINES, ...others } = command.opts<Partial<Options> & { only?: Workload[] }>()
  const workloads = only.filter(({ workers }) => !workers || engines.some(({ usesTemporal }) => usesTemporal))
  if (workloads.length === 0) command.error('error: worker processes need an engine on Temporal: fermata or temporal.')
  if (others.profile && !listNames(engines).includes('fermata'))
    command.error('error: --profile needs the fermata engine.')
  return { workloads, engines, ...others }
}
