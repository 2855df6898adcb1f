// The backend. It has no model key, no tools and no database: every ticket is a run in Temporal.
import type { AddressInfo } from 'node:net'
import express, { type ErrorRequestHandler, type RequestHandler } from 'express'
import { FermataClient, FermataError } from 'fermata-agents/client'
import { getUser, type User } from './users.ts'

type TicketParams = { customer: string; ticket: string }
type AccessRule = (user: User, params: TicketParams) => boolean

const client = new FermataClient()
// The run id includes the customer's id, so no customer can take or join the ticket of another.
const getRunId = ({ customer, ticket }: TicketParams) =>
  `ticket/${encodeURIComponent(customer)}/${encodeURIComponent(ticket)}`
const app = express().use(express.json())
const TICKET_PATH = '/customers/:customer/tickets/:ticket'

const isCustomer: AccessRule = (user, { customer }) => user.id === customer
const mayRead: AccessRule = (user, params) => user.isReviewer || isCustomer(user, params)
// Permission to read a ticket does not allow deciding it, and a reviewer does not decide their own.
const mayDecide: AccessRule = (user, params) => user.isReviewer && !isCustomer(user, params)

const requireAccess =
  (isAllowed: AccessRule): RequestHandler<TicketParams> =>
  (request, response, next) => {
    const user = getUser(request)
    if (!user || !isAllowed(user, request.params)) return response.status(403).json({ code: 'FORBIDDEN' })
    response.locals.user = user
    next()
  }

// The ticket names the run, so a request that is sent twice starts one run.
app.put(TICKET_PATH, requireAccess(isCustomer), async ({ params, body }, response) => {
  // An array would be taken as a conversation, in which the customer could write the clerk's turns.
  if (typeof body?.text !== 'string') throw new FermataError('INVALID_INPUT', '"text" must be a string.')
  const run = await client.startAgent({ team: 'support', agent: 'clerk' }, body.text, { runId: getRunId(params) })
  response.status(202).json({ runId: run.id })
})

app.get(TICKET_PATH, requireAccess(mayRead), async ({ params }, response) => {
  const run = client.getRun(getRunId(params))
  const { state, pendingApprovals } = await run.status()
  const pending = pendingApprovals.map(({ id, requestHash, content }) => ({ requestId: id, requestHash, content }))
  response.json({ state, pending, answer: state === 'ok' ? (await run.result()).output : undefined })
})

app.post(`${TICKET_PATH}/decision`, requireAccess(mayDecide), async ({ params, body }, response) => {
  const { requestId, requestHash, decision, reason, edit } = body ?? {}
  if (edit) throw new FermataError('INVALID_DECISION', 'A refund cannot be edited. Approve or reject it.')
  // The reviewer comes from the session, never from the body.
  const reviewer = { id: response.locals.user.id }
  response.json(await client.getRun(getRunId(params)).decide({ requestId, requestHash, decision, reason, reviewer }))
})

const handleError: ErrorRequestHandler = (error, _request, response, next) => {
  if (!(error instanceof FermataError) || error.info.kind !== 'validation') return next(error)
  response.status(error.code === 'RUN_NOT_FOUND' ? 404 : 400).json({ code: error.code, message: error.message })
}
app.use(handleError)

const server = app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', (error) => {
  if (error) throw error
  console.log(`Listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`)
})
