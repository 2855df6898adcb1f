require('../host.cjs')({
  ...require('@temporalio/client'),
  ...require('@temporalio/worker'),
  ...require('fermata-agents/client'),
  ...require('fermata-agents/testing'),
  ...require('fermata-agents/worker'),
  workflowsPath: require.resolve('./workflows'),
})
