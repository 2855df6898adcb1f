import type { IncomingMessage, ServerResponse } from 'node:http'
import { getRequestListener } from '@hono/node-server'
import { Hono } from 'hono'
import { cors } from 'hono/cors'
import { FermataError } from '../common/util/errors.ts'
import { renderLivePage } from '../viewer/html.ts'
import { Access } from './access.ts'
import { createControlRoutes } from './control-routes.ts'
import { buildFailure, createFailureResponse } from './failures.ts'
import { limitBodies, readBody, rejectForeignOrigins, requireJson, requireWellFormedUrl } from './guards.ts'
import { createListRoutes } from './list-routes.ts'
import { buildSettings, type HandlerOptions } from './options.ts'
import { OpenRuns } from './run-cache.ts'
import { createRunRoutes } from './run-routes.ts'
import { handleStartRequest, type Starter } from './start-route.ts'

export type Handler = (request: Request) => Promise<Response>

type Listener = (request: IncomingMessage & { body?: unknown }, response: ServerResponse) => Promise<void>

/** Creates an HTTP handler that starts runs, follows them and decides approvals, subject to `authorize`. */
export function createHandler(client: Starter, options: HandlerOptions): Handler {
  const settings = buildSettings(client, options)
  const { authorize, origins, onError } = settings
  const runs = new OpenRuns(client, authorize)
  const app = new Hono({ strict: false }).basePath(settings.basePath)

  app.use((context, next) => {
    context.header('Cache-Control', 'no-store')
    context.header('X-Content-Type-Options', 'nosniff')
    return next()
  }, rejectForeignOrigins(origins))
  if (origins.length > 0) app.use(cors({ origin: origins, credentials: true }))
  app.use(requireWellFormedUrl)
  app.post('*', requireJson, limitBodies(settings.maxBodyBytes))

  if (settings.page) {
    app.get('/', async (context) => {
      await new Access(authorize, context.req.raw).requireGrant({ action: 'page' })
      // `frame-ancestors` prevents clickjacking of the Approve button.
      return context.html(await renderLivePage(), 200, { 'Content-Security-Policy': "frame-ancestors 'self'" })
    })
  }
  app.post('/runs', async (context) => {
    const access = new Access(authorize, context.req.raw)
    const handle = await handleStartRequest(client, runs, settings.teams, access, await readBody(context))
    return context.json({ runId: handle.id }, 201)
  })
  app.route('/', createListRoutes(client, runs, settings))
  app.route('/runs/:runId', createRunRoutes(runs, settings))
  app.route('/runs/:runId', createControlRoutes(runs))
  app.all('*', () => {
    throw new FermataError('NOT_FOUND', "There is no such route. Check the path, and the handler's basePath.")
  })
  app.onError((error, context) => createFailureResponse(context, buildFailure(error, onError)))
  return async (request) => app.fetch(request)
}

/** Adapts `handler` for Express and `node:http`. */
export function toNodeListener(handler: Handler): Listener {
  const listener = getRequestListener(handler, { overrideGlobalObjects: false })
  return (request, response) => {
    // `express.json()` has consumed the stream. The adapter reads `rawBody` instead.
    if (request.body !== undefined && request.readableEnded)
      Object.assign(request, { rawBody: Buffer.from(JSON.stringify(request.body)) })
    return listener(request, response)
  }
}
