const { proxyActivities } = require('@temporalio/workflow')

exports.teamRun = require('../../../dist/workflows').teamRun
exports.fermataObserver = require('../../../dist/workflows').fermataObserver
exports.callActivity = (name, input) =>
  proxyActivities({ startToCloseTimeout: 60_000, retry: { maximumAttempts: 1 } })[name](input)
