// Replace this file with your own authentication. It prints a new bearer token for each user at every start.
import { randomUUID } from 'node:crypto'
import type { Request } from 'express'

export interface User {
  id: string
  isReviewer: boolean
}

const USERS: User[] = [
  { id: 'ada', isReviewer: false },
  { id: 'support-lead', isReviewer: true },
]
const sessions = new Map<string | undefined, User>(USERS.map((user) => [randomUUID(), user]))
for (const [token, { id }] of sessions) console.log(`Token of ${id}: ${token}`)

export function getUser(request: Request): User | undefined {
  return sessions.get(request.get('authorization')?.replace(/^Bearer /, ''))
}
