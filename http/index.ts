export type { Action, Authorize, Grant, Permission } from './access.ts'
export { createHandler, type Handler, toNodeListener } from './handler.ts'
export type { HandlerOptions } from './options.ts'
