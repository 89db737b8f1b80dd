import { randomBytes } from 'node:crypto'
import type { Identity } from '../auth/access.js'
import { Unrestricted } from '../auth/permits.js'
import type { Broker } from '../broker/broker.js'
import { ending } from '../broker/endings.js'
import type { Message } from '../broker/message.js'
import type { Session } from '../broker/session.js'
import type { Wire } from '../broker/wire.js'
import { UserError } from '../text/user-error.js'
import { parseRequestedFilter } from '../topics/filter.js'

const PERMITS = new Unrestricted('a plugin needs no permit')

export const isListener = ({ identity }: Session): boolean =>
  identity.kind === 'trusted' && identity.plugin !== undefined

/**
 * A plugin's subscription is a clean session, so that it gets retained messages, can join a shared group
 * and shows in the trace. Call it inside a turn. Returns the function that ends it.
 */
export function listen(broker: Broker, plugin: string, filter: string, hear: (message: Message) => void): () => void {
  const parsed = typeof filter === 'string' ? parseRequestedFilter(filter) : 'must be a string'
  if (typeof parsed === 'string') throw new UserError(`The filter ${parsed}`)
  const { sessions, events, turn } = broker
  const identity: Identity = { kind: 'trusted', username: `plugin:${plugin}`, plugin }
  const nothing = (): void => {}
  // Messages are taken from the event, which still knows who sent them, so their bytes go nowhere.
  const wire: Wire = {
    peer: { address: 'in-process', port: 0, listener: 'plugin', loopback: true },
    buffered: 0,
    write: nothing,
    pause: nothing,
    resume: nothing,
    close: () => stopHearing(),
  }
  const connection = broker.accept(wire)
  connection.clientId = `plugin:${plugin}:${randomBytes(6).toString('hex')}`
  const { session } = sessions.claim(connection, identity, PERMITS, 0)
  const stopHearing = events.sent.on((to, message) => to === session && hear(message))
  connection.accepted(session)
  sessions.attach(session, connection, false)
  broker.subscriptions.subscribe(session, { requested: filter, qos: 0 }, parsed)
  return () => {
    stopHearing()
    turn.later(() => connection.close(ending('disconnect', 'the plugin unsubscribed')))
  }
}
