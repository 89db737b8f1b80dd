import { changeEach } from '../../../api/change-each.js'
import type { AccessRules } from '../../../auth/rules.js'
import { sessionIdOf, syncSubscriptions } from '../../../bridge/session/local-session.js'
import { type Broker, localIdentity, type Session } from '../../../broker/index.js'
import { DROPS, type DropReason } from '../../../broker/model/drops.js'
import { type Draft, Message } from '../../../broker/model/message.js'
import { Origin } from '../../../broker/model/origin.js'
import type { SavedSession } from '../../../broker/model/saved-session.js'
import type { BridgeConfig } from '../../../config/config.js'
import type { Database, OwedMessage, StoredSession } from '../../../config/mosquitto/database/database.js'
import { NEVER, type StoredMessage } from '../../../config/mosquitto/database/records.js'
import { ownerOf } from './session-owner.js'

export interface Loaded {
  sessions: number
  subscriptions: number
  queued: number
  retained: number
  /** Sessions and messages whose time had run out. */
  expired: number
  /** The client ids of sessions whose user is not in the config. They are kept, and wait for that user. */
  ownerless: string[]
  /** How many messages were refused, by the reason. */
  refused: Record<string, number>
}

/** Bridges by the client id of their session in Mosquitto. */
export type BridgeSessions = Map<string, BridgeConfig>

type Owed = { session: Session; delivery: OwedMessage; rank: string }

/** Puts what Mosquitto held into a broker that holds nothing and has no clients. Only unreleased messages are routed. */
export class DatabaseLoader {
  private readonly loaded: Loaded = {
    sessions: 0,
    subscriptions: 0,
    queued: 0,
    retained: 0,
    expired: 0,
    ownerless: [],
    refused: {},
  }
  private readonly owed: Owed[] = []
  private readonly unreleased: StoredMessage[] = []
  private readonly now = Date.now()

  /** `savedAt` is when Mosquitto wrote the file. */
  constructor(
    private readonly broker: Broker,
    private readonly access: AccessRules,
    private readonly bridges: BridgeSessions,
    private readonly savedAt: number,
  ) {}

  async load({ sessions, retained }: Database): Promise<Loaded> {
    const { broker } = this
    await changeEach(broker, retained.values(), (message) => this.retain(message))
    await changeEach(broker, sessions.values(), (session) => this.addSession(session))
    let last: { stored: StoredMessage; message: Message | undefined } | undefined
    // In this order a message's recipients follow each other, so the backlog stores it once.
    await changeEach(
      broker,
      this.owed.sort((one, other) => Number(one.rank > other.rank) - Number(one.rank < other.rank)).values(),
      ({ session, delivery }) => {
        const stored = delivery.message
        if (last === undefined || last.stored !== stored) last = { stored, message: this.queueable(stored) }
        this.enqueue(session, last.message, delivery)
      },
    )
    for (const stored of this.unreleased) {
      const draft = this.draftOf(stored)
      const failure = draft && (await broker.publish(draft, originOf(stored))).failure
      if (failure && failure !== 'no-subscribers') this.refuse(failure)
    }
    await broker.saved()
    return this.loaded
  }

  /** Undefined if it has expired. */
  private draftOf({ expiresAt, properties, ...message }: StoredMessage): Draft | undefined {
    if (expiresAt === undefined) return { ...message, properties }
    const messageExpiryInterval = Math.min(Math.ceil((expiresAt - this.now) / 1000), NEVER)
    return messageExpiryInterval > 0 ? { ...message, properties: { ...properties, messageExpiryInterval } } : undefined
  }

  private retain(stored: StoredMessage): void {
    const draft = this.draftOf(stored)
    if (draft === undefined) return void this.loaded.expired++
    const message = Message.of({ ...draft, retain: true }, originOf(stored))
    const refusal = this.broker.retained.refusal(message)
    if (refusal !== undefined) return this.refuse(refusal)
    this.broker.retained.setUnrouted(message)
    this.loaded.retained++
  }

  private refuse(reason: DropReason): void {
    const { sentence, key } = DROPS[reason]
    const why = key ? `${sentence} (${key})` : sentence
    this.loaded.refused[why] = (this.loaded.refused[why] ?? 0) + 1
  }

  private addSession(stored: StoredSession): void {
    const { broker, loaded } = this
    const bridge = this.bridges.get(stored.clientId)
    const saved = bridge ? this.savedBridge(bridge) : this.savedClient(stored)
    if (saved === undefined || broker.sessions.get(saved.clientId)) return void loaded.expired++
    const session = broker.sessions.adopt(saved)
    if (bridge) syncSubscriptions(broker, session, bridge.out)
    else for (const subscription of stored.subscriptions) broker.subscriptions.add(session, subscription)
    loaded.sessions++
    loaded.subscriptions += session.subscriptions.size
    let rank = ''
    for (const delivery of stored.deliveries) {
      // A queue keeps its own order, also where an old retained message follows newer ones.
      if (delivery.message.key > rank) rank = delivery.message.key
      if (delivery.state !== 'incoming') this.owed.push({ session, delivery, rank })
      else if (delivery.packetId !== 0 && !session.awaitingPubrel.has(delivery.packetId)) {
        // What comes from a bridge's other end is tracked by the link, not by this session.
        if (!bridge) session.awaitingPubrel.add(delivery.packetId)
        this.unreleased.push(delivery.message)
      }
    }
  }

  private savedBridge({ name }: BridgeConfig): SavedSession {
    const identity = localIdentity({ kind: 'bridge', name })
    return { clientId: sessionIdOf(name), identity, bridge: name, createdAt: this.now, offlineSince: this.now }
  }

  /** Undefined if it has ended. */
  private savedClient(stored: StoredSession): SavedSession | undefined {
    const { clientId, username, expiryInterval, expiresAt } = stored
    const { listen, sessions } = this.broker.config
    // A 3.1.1 client has no interval of its own.
    const own = expiryInterval !== NEVER
    const expiry = own ? 1000 * expiryInterval : sessions.expiry
    const offlineSince = Math.min(
      expiresAt === undefined ? (own ? this.savedAt : this.now) : expiresAt - expiry,
      this.now,
    )
    if ((expiresAt ?? offlineSince + expiry) <= this.now || expiry === 0) return undefined
    const owner = ownerOf(stored, listen, this.access)
    if (owner === undefined) this.loaded.ownerless.push(clientId)
    return {
      clientId,
      identity: owner ?? (username === undefined ? { kind: 'anonymous' } : { kind: 'principal', username }),
      createdAt: this.now,
      offlineSince,
      expiry,
      expiryChosen: own || sessions.expiryChosen || undefined,
    }
  }

  private queueable(stored: StoredMessage): Message | undefined {
    const draft = this.draftOf(stored)
    if (draft === undefined) return undefined
    const message = Message.of(draft, originOf(stored))
    message.receivedAt = this.now
    this.broker.ids.assign(message)
    return message
  }

  private enqueue({ deliveryQueue }: Session, message: Message | undefined, delivery: OwedMessage): void {
    if (message === undefined) return void this.loaded.expired++
    const { state, qos, retain, identifier } = delivery
    const begun =
      state !== 'waiting' && delivery.packetId !== 0 && deliveryQueue.inflight.awaits(delivery.packetId) === 0
    deliveryQueue.import(message, {
      qos,
      retain,
      options: identifier === undefined ? undefined : { identifiers: [identifier] },
      packetId: begun ? delivery.packetId : 0,
      released: begun && state === 'released',
    })
    this.loaded.queued++
  }
}

const originOf = ({ clientId, username }: StoredMessage): Origin => new Origin('client', clientId, username)
