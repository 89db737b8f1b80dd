import type { MessageProperties } from '../mqtt/message-properties.js'
import type { QoS } from '../mqtt/packet.js'

export type { MessageProperties, QoS }

/** A message to publish. */
export interface Publication {
  topic: string
  payload?: Uint8Array | string
  qos?: QoS
  retain?: boolean
  properties?: MessageProperties
}

export interface HubMessage extends Required<Publication> {
  /** Increases with each message of this broker. */
  id: number
  payload: Buffer
  /** When the broker received it, in ms since 1970. */
  time: number
  /** For a plugin or a bridge, `clientId` is its name. */
  from: Readonly<{
    kind: 'client' | 'will' | 'route' | 'bridge' | 'api' | 'plugin' | 'system'
    clientId: string
    username?: string
    address?: string
  }>
}

export interface PublishOutcome {
  /** Copies sent or queued. */
  deliveries: number
  /** Why nobody got it, such as `no-subscribers`. */
  failure?: string
}

export interface Who {
  clientId: string
  username?: string
}

export interface ClientInfo extends Who {
  address: string
  port: number
  listener: string
  protocol: '3.1' | '3.1.1' | '5.0'
  cleanStart: boolean
  /** In seconds. */
  keepalive: number
}

export interface Ended {
  /** One word, such as `keepalive-timeout`. */
  code: string
  why: string
}

export interface SubscriptionInfo extends Who {
  /** As the client wrote it, with any `$share` prefix. */
  filter: string
  qos: QoS
}

export interface LoginAttempt extends Who {
  password?: string
  /** The password's bytes, for a password that is not text. */
  passwordBytes?: Buffer
  address: string
  port: number
  listener: string
  /** The Origin header of a web page that is not listed in `origins`. */
  origin?: string
  /** Set only if the certificate was verified against `certificate.ca`. */
  certificate?: { commonName?: string; serialNumber: string; fingerprint256: string }
  /** Whether an earlier hook accepted the login. */
  accepted: boolean
}

/** Who a client is, and what it may do. With neither `principal` nor `permissions`, it has no permits. */
export interface Grant {
  /** By default, the name that the client gave. */
  username?: string
  /** A principal of the config, whose `permissions` and `from` apply to the client. */
  principal?: string
  /** When the client is disconnected, to log in again. A number is in milliseconds since 1970. */
  expiresAt?: Date | number
  permissions?: { action: 'pub' | 'sub'; permit?: string[]; deny?: string[] }[]
}

export interface AccessRequest extends Who {
  action: 'pub' | 'sub'
  /** For `sub`, a filter, without its `$share` prefix. */
  topic: string
  qos: QoS
  retain: boolean
  /** The answer so far, from the permits or an earlier hook. */
  allowed: boolean
}

export interface DeliveryInfo extends Who {
  qos: QoS
  message: HubMessage
}

/** `clientId` is the subscriber that misses the message. If it is unset, every subscriber misses it. */
export interface DropInfo extends Partial<Who> {
  reason: string
  why: string
  count: number
  /** Unset if several messages were dropped at once, or if the message was only on disk. */
  message?: HubMessage
}

/** Return nothing to continue, `value` to continue with that value, or `stop` with a reason to drop or refuse. */
// biome-ignore lint/suspicious/noConfusingVoidType: a hook with no return statement is the usual kind
export type Answer<Value> = void | undefined | { value: Value } | { stop: string }
type Eventually<Value> = Answer<Value> | Promise<Answer<Value>>

export interface HookCallbacks {
  'client.authenticate'(attempt: LoginAttempt): Eventually<Grant | boolean>
  /** May return a promise only for `sub`. */
  'client.authorize'(request: AccessRequest): Eventually<boolean>
  'client.subscribe'(subscription: SubscriptionInfo): Eventually<{ filter?: string; qos?: QoS }>
  'client.unsubscribe'(subscription: Omit<SubscriptionInfo, 'qos'>): Eventually<{ filter?: string }>
  'message.publish'(message: HubMessage): Answer<Partial<Publication>>
  'client.connected'(client: ClientInfo & { resumed: boolean }): unknown
  'client.refused'(client: ClientInfo & Ended): unknown
  'client.disconnected'(client: ClientInfo & Ended): unknown
  'session.created'(session: Who): unknown
  'session.subscribed'(subscription: SubscriptionInfo): unknown
  'session.unsubscribed'(subscription: SubscriptionInfo): unknown
  'session.terminated'(session: Who & { reason: string }): unknown
  'message.delivered'(delivery: DeliveryInfo): unknown
  'message.acked'(delivery: DeliveryInfo & { reasonCode: number }): unknown
  'message.dropped'(drop: DropInfo): unknown
}

export type HookName = keyof HookCallbacks
export type HookArgument<Name extends HookName> = Parameters<HookCallbacks[Name]>[0]

export interface Hooks {
  /** The lowest priority runs first; the default is 0. Returns the function that removes the hook. */
  add<Name extends HookName>(name: Name, callback: HookCallbacks[Name], options?: { priority?: number }): () => void
}

/** What a plugin, or a program that embeds the broker, can do to it. All of it is safe to call from a hook. */
export interface Controls {
  readonly hooks: Hooks
  /** Needs no permit. Resolves once everything that must be stored is on disk. */
  publish(message: Publication): Promise<PublishOutcome>
  /** Needs no permit. Resolves once the subscription is active, to the function that unsubscribes. */
  subscribe(filter: string, handler: (message: HubMessage) => unknown): Promise<() => void>
  /** Disconnects a client. Resolves to false if it was not connected. */
  kick(clientId: string, why?: string): Promise<boolean>
  clients(): ClientInfo[]
  subscriptions(): SubscriptionInfo[]
  /** Whether `filter` matches that topic, or every topic that the other filter matches. */
  covers(filter: string, topicOrFilter: string): boolean
  /** Whether some topic matches both. */
  overlaps(filter: string, topicOrFilter: string): boolean
  /** What `hubctl metrics` shows. */
  metrics(): Record<'stats' | 'metrics', Record<string, number>>
}

/** Returns a payload's value, or throws the reason that it has none. Maps, dates, bytes and bigints are fine. */
export type Decoder = (payload: Buffer, topic: string) => unknown

/** Gets the words after its name in `hubctl plugins call`. `signal` aborts if the caller leaves. Returns text or JSON. */
export type PluginOperation = (args: string[], context: { signal: AbortSignal }) => unknown

export interface PluginHub extends Controls {
  readonly operations: {
    /** Makes `hubctl plugins call PLUGIN NAME` run it. Returns the function that removes it. */
    add(name: string, run: PluginOperation, options?: { summary?: string }): () => void
  }
  /** Adds a format for `payloads` and `--decode`. It runs only while somebody looks at such payloads. */
  addDecoder(format: string, decoder: Decoder): void
  /** The plugin's name in the config. */
  readonly name: string
  readonly log: Record<'debug' | 'info' | 'warn' | 'error', (message: string, fields?: object) => void>
  /** Use this to close timers, files and sockets. Hooks and subscriptions are removed automatically. */
  onUnload(callback: () => unknown): void
}

/** The default export of a plugin's module. */
export type Plugin<Options = Record<string, unknown>> = (hub: PluginHub, options: Options) => unknown
