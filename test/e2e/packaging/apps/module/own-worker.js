import { fileURLToPath } from 'node:url'
import * as client from '@temporalio/client'
import * as worker from '@temporalio/worker'
import { FermataClient } from 'fermata-agents/client'
import { scriptedModel } from 'fermata-agents/testing'
import { createWorkerParts } from 'fermata-agents/worker'
import host from '../host.cjs'

const workflowsPath = fileURLToPath(new URL('workflows.js', import.meta.url))
await host({ ...client, ...worker, FermataClient, scriptedModel, createWorkerParts, workflowsPath })
