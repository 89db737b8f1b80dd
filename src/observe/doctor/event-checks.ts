import type { EventCheckFactory } from './event-check.js'
import { MassDisconnects } from './mass-disconnects.js'
import { UncleanRestarts } from './restarts.js'

export const EVENT_CHECKS: EventCheckFactory[] = [
  () => new UncleanRestarts(),
  ({ clients }) => new MassDisconnects(clients),
]
