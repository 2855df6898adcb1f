const { proxyActivities } = require('@temporalio/workflow')

exports.teamRun = require('fermata-agents/workflows').teamRun
exports.greet = (name) => proxyActivities({ startToCloseTimeout: 30_000 }).hello(name)
