import { randomBytes } from 'node:crypto'
import type { Identity } from '../auth/access.js'
import { Unrestricted } from '../auth/permits.js'
import { type Broker, type Connection, type Session, Timer } from '../broker/index.js'
import { ending } from '../broker/model/endings.js'
import type { Message } from '../broker/model/message.js'
import type { Wire } from '../broker/ports/wire.js'
import { UserError } from '../text/user-error.js'
import { parseRequestedFilter } from '../topics/filter.js'
import { Trie } from '../topics/trie.js'

const WITH_RETAINED = 0
const NO_RETAINED = 2
const COME_BACK_MS = 1000
const PERMITS = new Unrestricted('a plugin needs no permit')

export const isListener = ({ identity }: Session): boolean =>
  identity.kind === 'trusted' && identity.plugin !== undefined

type Hear = (message: Message) => void

/** A QoS 2 message whose receipt is not on disk yet, or one behind it. See `UnsavedReceipts`. */
interface Held {
  commit: number
  message: Message
}

/**
 * A plugin's subscriptions. Each is a clean session, so that it gets retained messages, can join a shared group
 * and shows in the trace. If it is disconnected, as when its node rejoins a cluster, it comes back.
 */
export class Listeners {
  private readonly byConnection = new Map<Connection | undefined, { filter: string; hear: Hear }>()
  /** How many subscriptions there are with each filter. */
  private readonly filters = new Trie<{ count: number }>()
  private stopHearing: (() => void) | undefined

  constructor(
    private readonly broker: Broker,
    private readonly plugin: string,
  ) {}

  /** Call it inside a turn. Returns the function that ends it. */
  add(filter: string, hear: Hear): () => void {
    const parsed = typeof filter === 'string' ? parseRequestedFilter(filter) : 'must be a string'
    if (typeof parsed === 'string') throw new UserError(`The filter ${parsed}`)
    const { broker, plugin } = this
    const { sessions, turn, timers } = broker
    const identity: Identity = { kind: 'trusted', username: `plugin:${plugin}`, plugin }
    const comeBack = new Timer(() => this.forget(connection) && !broker.stopping && connect(NO_RETAINED))
    const held: Held[] = []
    let connection: Connection

    const hearOrHold = (message: Message): void => {
      const commit = broker.unsavedReceipts.commitFor(message.id)
      if (commit === 0 && held.length === 0) hear(message)
      else held.push({ commit, message: message.copy() })
    }
    // The connection's output waits for the same commits, and its allowance bounds what is held.
    const write = (): void => {
      const { committed, failure } = broker.journal
      while (held.length > 0 && (held[0].commit <= committed || failure !== undefined)) {
        const { message } = held.shift() as Held
        if (this.byConnection.has(connection)) hear(message)
      }
    }
    const connect = (retainHandling: number): void => {
      // Messages are taken from the broker's event, which still knows who sent them, so their bytes are not needed.
      connection = broker.accept({ ...wireToNowhere(() => timers.set(comeBack, turn.now + COME_BACK_MS)), write })
      connection.clientId = `plugin:${plugin}:${randomBytes(6).toString('hex')}`
      this.remember(connection, parsed.filter, hearOrHold)
      const { session } = sessions.claim(connection, identity, PERMITS, 0)
      connection.accepted(session)
      sessions.attach(session, connection, false)
      broker.subscriptions.subscribe(session, { requested: filter, qos: 0, retainHandling }, parsed)
    }

    connect(WITH_RETAINED)
    return () => {
      this.forget(connection)
      turn.later(() => connection.close(ending('disconnect', 'the plugin unsubscribed')))
    }
  }

  /** One listener serves them all, because it runs for deliveries to anybody. Only topics that it wants lose batching. */
  private remember(connection: Connection, filter: string, hear: Hear): void {
    const { byConnection, filters, broker } = this
    byConnection.set(connection, { filter, hear })
    filters.ensure(filter, () => ({ count: 0 })).count++
    // Listening anew makes the broker forget which topics nobody wanted.
    this.stopHearing?.()
    this.stopHearing = broker.events.sent.on(
      (to, message) => byConnection.get(to.connection)?.hear(message),
      (topic) => filters.matching(topic).length > 0,
    )
  }

  /** False if it had been forgotten before. */
  private forget(connection: Connection): boolean {
    const { byConnection, filters } = this
    const filter = byConnection.get(connection)?.filter
    if (filter === undefined) return false
    byConnection.delete(connection)
    if (--(filters.get(filter) as { count: number }).count === 0) filters.delete(filter)
    if (byConnection.size === 0) this.stopHearing?.()
    return true
  }
}

export function wireToNowhere(close = (): void => {}): Wire {
  const nothing = (): void => {}
  const peer = { address: 'in-process', port: 0, listener: 'plugin', loopback: true }
  return { peer, buffered: 0, write: nothing, pause: nothing, resume: nothing, close }
}
