// A worker that scores every run of "ops" into a directory, first locally and then with a judge.
const { createWorker } = require('../../../dist/worker')
const { createJudgeScorer, FileEvalStore, runSuccessScorer } = require('../../../dist/evaluation')

async function main({ options, directory }) {
  process.on('disconnect', () => process.exit(1))
  const judgeScorer = createJudgeScorer({
    name: 'judged',
    version: '1',
    judges: [
      { team: 'judges', agent: 'quick' },
      { name: 'slow', model: 'slow' },
    ],
  })
  await createWorker({
    ...options,
    teams: [
      { name: 'ops', agents: [{ name: 'operator' }] },
      { name: 'judges', agents: [{ name: 'quick', model: 'quick' }] },
    ],
    evaluation: { sample: 1, store: new FileEvalStore(directory), scorers: [runSuccessScorer(), judgeScorer] },
  })
  process.send('ready')
}

main(JSON.parse(process.argv[2]))
