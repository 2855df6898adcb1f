import type { Engine } from '../engines/index.ts'
import type { Counters, Sample } from '../harness/sample.ts'
import type { Options } from '../options.ts'
import { computeExpectedCounts } from '../workloads/expected.ts'
import type { Workload } from '../workloads/workloads.ts'
import { computeMedian, computeTimeRatios, selectSamples } from './statistics.ts'
import type { TargetResult } from './targets.ts'

export interface SystemInfo {
  date: string
  node: string
  cores: number
  cpu: string
  server: string
  seconds: number
}

interface Report {
  setting: SystemInfo
  samples: Sample[]
  targets: TargetResult[]
}

type GetMedian = (metric: (sample: Sample) => number) => number

const formatNumber = (value: number) => value.toLocaleString('en-US', { maximumFractionDigits: value < 100 ? 1 : 0 })
const formatRatio = (value: number) => value.toFixed(2)
const formatMedianAndRange = (values: number[]) =>
  `${formatRatio(computeMedian(values))} (${formatRatio(Math.min(...values))} to ${formatRatio(Math.max(...values))})`
const formatBytes = (count: number) =>
  count < 2 ** 20 ? `${formatNumber(count / 2 ** 10)} KiB` : `${formatNumber(count / 2 ** 20)} MiB`

/** Returns an empty string if no row has a value. */
function renderSection(title: string, header: string[], rows: (string | number)[][]): string {
  const nonEmptyRows = rows.filter((cells) => cells.slice(1).some(Boolean))
  const lines = [header, header.map(() => '---'), ...nonEmptyRows].map((cells) => `| ${cells.join(' | ')} |`)
  return nonEmptyRows.length ? `## ${title}\n\n${lines.join('\n')}` : ''
}

export function renderMarkdown({ setting, samples, targets }: Report, { engines, workloads }: Options): string {
  const renderGrid = (title: string, columns: Engine[], formatCell: (workload: Workload, engine: Engine) => string) =>
    renderSection(
      title,
      ['Workload', ...columns.map(({ label }) => label)],
      workloads.map((workload) => [workload.name, ...columns.map((engine) => formatCell(workload, engine))]),
    )
  /** `formatCell` receives a function that returns the median of a sample metric over the rounds. */
  const renderMedians = (
    title: string,
    formatCell: (getMedian: GetMedian, workload: Workload, engine: Engine) => string,
  ) =>
    renderGrid(title, engines, (workload, engine) => {
      const engineSamples = selectSamples(samples, workload.name, engine.name)
      return engineSamples.length
        ? formatCell((metric) => computeMedian(engineSamples.map(metric)), workload, engine)
        : ''
    })
  const peers = engines.filter(({ name }) => name !== 'fermata')

  return [
    formatSystemInfo(setting, samples),
    renderSection(
      'Work',
      ['Workload', 'Rounds', 'Runs a round', 'At once', 'Model calls a run', 'Tool calls a run'],
      workloads.map((workload) => buildWorkloadRow(workload, samples)),
    ),
    renderMedians(
      'Median time for a run, or model calls a second where runs overlap',
      (getMedian, { runs, concurrency }) =>
        concurrency > 1
          ? `${formatNumber(getMedian((sample) => (sample.modelCalls * 1000) / sample.wallMs))} /s`
          : `${formatNumber(getMedian((sample) => sample.wallMs / runs))} ms`,
    ),
    renderGrid('How many times faster Fermata is: median of the rounds (least to most)', peers, (workload, peer) => {
      const ratios = computeTimeRatios(samples, workload.name, peer.name, 'fermata')
      return ratios.length ? formatMedianAndRange(ratios) : ''
    }),
    renderSection('Targets', ['Workload', 'Target', 'Measured', 'Holds'], targets.map(buildTargetRow)),
    renderMedians('CPU ms for a run: engine processes + Temporal server', (getMedian, { runs }, { usesTemporal }) => {
      const parts = usesTemporal ? (['engineCpuMs', 'serverCpuMs'] as const) : (['engineCpuMs'] as const)
      return parts.map((part) => formatNumber(getMedian((sample) => sample[part] / runs))).join(' + ')
    }),
    renderMedians('CPU ms for a model call, engine and server together', (getMedian) =>
      formatNumber(getMedian((sample) => (sample.engineCpuMs + sample.serverCpuMs) / sample.modelCalls)),
    ),
    renderMedians('Stored by a run: histories or checkpoints, without indexes', (getMedian) => {
      const stored = getMedian((sample) => sample.storedBytes ?? 0)
      return stored ? formatBytes(stored) : ''
    }),
  ]
    .filter(Boolean)
    .join('\n\n')
}

function formatSystemInfo({ date, node, cores, cpu, server, seconds }: SystemInfo, samples: Sample[]): string {
  const sumCounter = (metric: keyof Counters) => samples.reduce((sum, sample) => sum + sample[metric], 0)
  const formatPercentage = (metric: keyof Counters) =>
    `${formatNumber((100 * sumCounter(metric)) / sumCounter('elapsedMs'))}%`
  return (
    `${date}, Node ${node}, ${cores} cores of ${cpu}, ${server}. Took ${seconds} s.\n` +
    'Every sample made the expected model calls and tool calls, and gave the expected answers.\n' +
    `During samples the scripted model used ${formatPercentage('modelCpuMs')} of a core, and idle processes ${formatPercentage('idleCpuMs')}.`
  )
}

function buildWorkloadRow(workload: Workload, samples: Sample[]) {
  const rounds = new Set(samples.filter((sample) => sample.workload === workload.name).map(({ round }) => round)).size
  const { modelCalls, toolExecutions } = computeExpectedCounts(workload)
  return [workload.name, rounds, workload.runs, workload.concurrency, modelCalls, toolExecutions]
}

function buildTargetRow({ workload, claim, atLeast, atMost, values, holds, roundsMet }: TargetResult): string[] {
  const bound = atLeast ? `at least ${atLeast}` : `at most ${atMost}`
  return [
    workload,
    `${bound} ${claim}`,
    formatMedianAndRange(values),
    `${holds ? 'yes' : 'no'} (met in ${roundsMet} of ${values.length})`,
  ]
}
