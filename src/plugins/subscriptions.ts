import { randomBytes } from 'node:crypto'
import { type Broker, LocalClient, type Session, Timer } from '../broker/index.js'
import type { Message } from '../broker/model/message.js'
import { UserError } from '../text/user-error.js'
import { parseRequestedFilter } from '../topics/filter.js'
import { Trie } from '../topics/trie.js'

/** Values of the Retain Handling option. */
const WITH_RETAINED = 0
const NO_RETAINED = 2
const RECONNECT_MS = 1000

export const isPluginSubscriber = ({ identity }: Session): boolean =>
  identity.kind === 'trusted' && identity.plugin !== undefined

type Handler = (message: Message) => void

/** A QoS 2 message whose receipt is not on disk yet, or a message behind one. See `UnsavedReceipts`. */
interface HeldMessage {
  commit: number
  message: Message
}

/**
 * A plugin's subscriptions. Each is a local client with a clean session, so that it gets retained messages, can join a
 * shared group and shows in the trace. If it is disconnected, as when its node rejoins a cluster, it reconnects.
 */
export class PluginSubscriptions {
  private readonly bySession = new Map<Session, { filter: string; handler: Handler }>()
  /** How many subscriptions there are with each filter. */
  private readonly filters = new Trie<{ count: number }>()
  private stopListening: (() => void) | undefined

  constructor(
    private readonly broker: Broker,
    private readonly plugin: string,
  ) {}

  /** Call it within a turn. Returns the function that unsubscribes. */
  add(filter: string, handler: Handler): () => void {
    const parsed = typeof filter === 'string' ? parseRequestedFilter(filter) : 'must be a string'
    if (typeof parsed === 'string') throw new UserError(`The filter ${parsed}`)
    const { broker, plugin } = this
    const { turn, timers } = broker
    const reconnect = new Timer(() => this.unregister(client) && !broker.stopping && connect(NO_RETAINED))
    const held: HeldMessage[] = []
    let client: LocalClient

    const deliverOrHold = (message: Message): void => {
      const commit = broker.unsavedReceipts.commitFor(message.id)
      if (commit === 0 && held.length === 0) handler(message)
      else held.push({ commit, message: message.copy() })
    }
    // The client's output waits for the same commits, and the limit on that output bounds what is held.
    const deliverHeld = (): void => {
      const { committed, failure } = broker.journal
      while (held.length > 0 && (held[0].commit <= committed || failure !== undefined)) {
        const { message } = held.shift() as HeldMessage
        if (client.session && this.bySession.has(client.session)) handler(message)
      }
    }
    const connect = (retainHandling: number): void => {
      client = new LocalClient(broker, {
        kind: 'plugin',
        name: plugin,
        clientId: `plugin:${plugin}:${randomBytes(6).toString('hex')}`,
        // The bytes are ignored: messages come from the `sent` event, which still knows their publisher.
        output: { write: deliverHeld },
        onClose: () => timers.set(reconnect, turn.now + RECONNECT_MS),
      })
      const { session } = client
      // It is refused while the broker is stopping.
      if (session === undefined) return
      this.register(session, parsed.filter, deliverOrHold)
      broker.subscriptions.subscribe(session, { requested: filter, qos: 0, retainHandling }, parsed)
    }

    connect(WITH_RETAINED)
    return () => {
      this.unregister(client)
      turn.later(() => client.disconnect('the plugin unsubscribed'))
    }
  }

  /** All subscriptions share one listener, because it runs for every delivery. Only their topics lose batching. */
  private register(session: Session, filter: string, handler: Handler): void {
    const { bySession, filters, broker } = this
    bySession.set(session, { filter, handler })
    filters.ensure(filter, () => ({ count: 0 })).count++
    // Adding the listener again clears the broker's cache of the topics that no listener wants.
    this.stopListening?.()
    this.stopListening = broker.events.sent.on(
      (to, message) => bySession.get(to)?.handler(message),
      (topic) => filters.matching(topic).length > 0,
    )
  }

  /** Returns false if the client was not registered. */
  private unregister({ session }: LocalClient): boolean {
    const { bySession, filters } = this
    const filter = session && bySession.get(session)?.filter
    if (session === undefined || filter === undefined) return false
    bySession.delete(session)
    if (--(filters.get(filter) as { count: number }).count === 0) filters.delete(filter)
    if (bySession.size === 0) this.stopListening?.()
    return true
  }
}
