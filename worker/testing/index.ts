import '../../platform/sdk-version.ts'

export { createTestEnvironment, type TestEnvironment } from './environment.ts'
export { type ScriptedModel, type ScriptedReply, type ScriptedRequest, scriptedModel } from './scripted-model.ts'
