import { type Context, Hono } from 'hono'
import { checkPost, checkWrite, type Post, type Write } from '../common/team/commands.ts'
import { FermataError } from '../common/util/errors.ts'
import type { TeamSnapshot } from '../history/views/team-view.ts'
import { createReadAction } from './access.ts'
import { readBody } from './guards.ts'
import type { OpenRuns } from './run-cache.ts'

/** Routes that pause, resume or cancel a run, and access its team's messages and memory. */
export function createControlRoutes(runs: OpenRuns): Hono {
  const routes = new Hono()
  for (const action of ['pause', 'resume', 'cancel'] as const) {
    routes.post(`/${action}`, async (context) => {
      const { handle } = await runs.openAuthorized(context, (about) => ({ action, ...about }))
      await handle[action]()
      return context.json({}, 202)
    })
  }
  routes.post('/messages', async (context) => {
    const { to = '*', type, payload = '' } = checkPost(await readBody(context)) as Post
    const { handle } = await runs.openAuthorized(context, (about) => ({ action: 'send', ...about, to, type, payload }))
    await handle.send(to, payload, { type })
    return context.json({}, 202)
  })
  routes.post('/memory', async (context) => {
    const { key, value, ttlTurns } = checkWrite(await readBody(context)) as Write
    const { handle } = await runs.openAuthorized(context, (about) => ({ action: 'remember', ...about, key, value }))
    await handle.remember(key, value, { ttlTurns })
    return context.json({}, 202)
  })

  const readTeamState = async (context: Context): Promise<TeamSnapshot> => {
    const { handle, grant } = await runs.openAuthorized(context, createReadAction)
    if (!grant.includeContent) throw new FermataError('FORBIDDEN', "A team's state is content, which you may not read.")
    const at = context.req.query('at')
    return handle.teamState({ at: at ? Number(at) : undefined })
  }
  routes.get('/state', async (context) => context.json(await readTeamState(context)))
  routes.get('/memory', async (context) => context.json({ memory: (await readTeamState(context)).memory }))
  return routes
}
