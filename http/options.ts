import { z } from 'zod'
import { FermataError } from '../common/util/errors.ts'
import { LIMITS } from '../common/util/limits.ts'
import {
  checkShape,
  functionSchema,
  ignoreNullFields,
  type OptionalFields,
  partialObject,
} from '../platform/check-shape.ts'
import type { Authorize } from './access.ts'

const optionsShape = {
  /** The teams that may be started. Default: none. */
  teams: z.array(z.string()),
  /** Serves the live page at the handler's root. */
  page: z.boolean(),
  /** The mount path, for a framework that does not strip it from the URL, such as Next.js. */
  basePath: z.string().regex(/^(\/[\w.~-]+)*\/?$/, 'Expected a path such as "/api/fermata"'),
  /** Origins that may make cross-origin requests with credentials. */
  origins: z.array(
    z
      .string()
      .refine((origin) => URL.parse(origin)?.origin === origin, 'Expected an origin such as "https://app.example.com"'),
  ),
  /** Default: 1 MiB. */
  maxBodyBytes: z.number().min(1).max(LIMITS.inputBytes),
  /** Receives internal errors, whose details are omitted from responses. Default: `console.error`. */
  onError: functionSchema<(error: unknown) => void>('Expected a function'),
}

const optionsSchema = ignoreNullFields(
  partialObject(optionsShape).extend({
    authorize: functionSchema<Authorize>('Expected a function that decides what a request may do, and as which user'),
  }),
)

export interface HandlerOptions extends OptionalFields<typeof optionsShape> {
  /** Called to authorize every request. */
  authorize: Authorize
}

export type Settings = Required<HandlerOptions>

export function buildSettings(client: unknown, options: HandlerOptions | undefined): Settings {
  if (typeof (client as { getRun?: unknown } | undefined)?.getRun !== 'function')
    throw new FermataError(
      'INVALID_CONFIG',
      'The first argument of createHandler must be a Fermata or a FermataClient.',
    )
  return {
    teams: [],
    page: false,
    basePath: '/',
    origins: [],
    maxBodyBytes: 1024 * 1024,
    onError: console.error,
    ...checkShape(optionsSchema, options ?? {}, 'INVALID_CONFIG', 'The second argument of createHandler'),
  }
}
