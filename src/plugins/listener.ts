import { randomBytes } from 'node:crypto'
import type { Identity } from '../auth/access.js'
import { Unrestricted } from '../auth/permits.js'
import type { Broker } from '../broker/broker.js'
import type { Connection } from '../broker/connection.js'
import { ending } from '../broker/endings.js'
import type { Message } from '../broker/message.js'
import type { Session } from '../broker/session.js'
import { Timer } from '../broker/timers.js'
import type { Wire } from '../broker/wire.js'
import { UserError } from '../text/user-error.js'
import { parseRequestedFilter } from '../topics/filter.js'

const WITH_RETAINED = 0
const NO_RETAINED = 2
const COME_BACK_MS = 1000
const PERMITS = new Unrestricted('a plugin needs no permit')

export const isListener = ({ identity }: Session): boolean =>
  identity.kind === 'trusted' && identity.plugin !== undefined

/**
 * A plugin's subscription is a clean session, so that it gets retained messages, can join a shared group
 * and shows in the trace. If it is disconnected, as when its node rejoins a cluster, it comes back.
 * Call it inside a turn. Returns the function that ends it.
 */
export function listen(broker: Broker, plugin: string, filter: string, hear: (message: Message) => void): () => void {
  const parsed = typeof filter === 'string' ? parseRequestedFilter(filter) : 'must be a string'
  if (typeof parsed === 'string') throw new UserError(`The filter ${parsed}`)
  const { sessions, events, turn, timers } = broker
  const identity: Identity = { kind: 'trusted', username: `plugin:${plugin}`, plugin }
  const comeBack = new Timer(() => !ended && !broker.stopping && connect(NO_RETAINED))
  let connection: Connection
  let ended = false

  const connect = (retainHandling: number): void => {
    connection = broker.accept(wireToNowhere(() => timers.set(comeBack, turn.now + COME_BACK_MS)))
    connection.clientId = `plugin:${plugin}:${randomBytes(6).toString('hex')}`
    const { session } = sessions.claim(connection, identity, PERMITS, 0)
    connection.accepted(session)
    sessions.attach(session, connection, false)
    broker.subscriptions.subscribe(session, { requested: filter, qos: 0, retainHandling }, parsed)
  }

  const stopHearing = events.sent.on((to, message) => to.connection === connection && hear(message))
  connect(WITH_RETAINED)
  return () => {
    ended = true
    stopHearing()
    turn.later(() => connection.close(ending('disconnect', 'the plugin unsubscribed')))
  }
}

/** Messages are taken from the broker's event, which still knows who sent them, so their bytes are not needed. */
function wireToNowhere(close: () => void): Wire {
  const nothing = (): void => {}
  const peer = { address: 'in-process', port: 0, listener: 'plugin', loopback: true }
  return { peer, buffered: 0, write: nothing, pause: nothing, resume: nothing, close }
}
