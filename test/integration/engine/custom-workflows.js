const { proxyActivities } = require('@temporalio/workflow')

exports.teamRun = require('../../../dist/workflows').teamRun
exports.fermataObserver = require('../../../dist/workflows').fermataObserver
exports.greet = (name) => proxyActivities({ startToCloseTimeout: 5000 }).hello(name)
