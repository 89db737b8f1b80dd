import { setTimeout as delay } from 'node:timers/promises'
import type { Message } from '../broker/model/message.js'
import { lowerQos, type QoS } from '../mqtt/packet.js'
import { Reason } from '../mqtt/reasons.js'
import { backOff } from '../pacing/back-off.js'
import { ConnectionError } from './connection-error.js'
import { dial } from './dial.js'
import { type ConnectOptions, MqttClient } from './mqtt-client.js'
import type { Target } from './target.js'

/** Somebody is watching, so the pause between attempts grows only to 4 s. */
const MAX_DOUBLINGS = 4
/** A connection that ends sooner counts as a failed attempt. */
const STABLE_MS = 10_000
/** Trying again would not help, or would push out the client that took the id. */
const FINAL_REASONS: (number | undefined)[] = [Reason.sessionTakenOver, Reason.badCredentials, Reason.notAuthorized]

export interface SubscriberOptions extends ConnectOptions {
  filters: string[]
  qos: QoS
  /** With MQTT 5.0. */
  retainAsPublished?: boolean
  reconnect: boolean
}

export interface SubscriberListener {
  /** The message is valid only during the call. */
  message(message: Message): void
  /** A read has been handled. Nothing more is read until a returned promise resolves. */
  afterRead?(): Promise<void> | undefined
  /** `resumed`: the broker had kept the session. */
  subscribed(resumed: boolean): void
  /** The connection broke, and attempts to reconnect follow. */
  lost(error: ConnectionError): void
}

/** Holds subscriptions on any broker, and makes them again after a broken connection. */
export class Subscriber {
  /** Why there is no connection now, if there was one. */
  outage: ConnectionError | undefined = undefined
  private client: MqttClient | undefined = undefined
  private subscribedAt: number | undefined = undefined
  private receiving = true
  private readonly stopped = new AbortController()
  /** QoS 2 messages that await their PUBREL. A resumed session may send them again. */
  private readonly unreleased = new Set<number>()

  constructor(
    private readonly target: Target,
    private readonly options: SubscriberOptions,
    private readonly listener: SubscriberListener,
  ) {}

  /** Resolves after `stop`. Throws if the first attempt fails, or if a later one cannot succeed. */
  async run(): Promise<void> {
    const { signal } = this.stopped
    for (let failures = 0; !signal.aborted; failures++) {
      const startedAt = performance.now()
      try {
        await this.connectOnce()
      } catch (error) {
        if (signal.aborted && !(error instanceof Error)) return
        if (!this.mayRetry(error)) throw error
        if (this.outage === undefined) this.listener.lost(error)
        this.outage = error
        if ((this.subscribedAt ?? 0) > startedAt && performance.now() - startedAt > STABLE_MS) failures = 0
        await delay(backOff(Math.min(failures, MAX_DOUBLINGS)), undefined, { signal }).catch(() => {})
      }
    }
  }

  /** Later messages are not acknowledged, so a persistent session keeps them. Stops once the SUBACK has been checked. */
  finish(): void {
    this.receiving = false
    if (this.client) this.client.receiving = false
    if (this.subscribedAt !== undefined) queueMicrotask(() => this.stop())
  }

  stop(): void {
    this.stopped.abort()
    void this.client?.close()
  }

  private mayRetry(error: unknown): error is ConnectionError {
    if (!this.options.reconnect || this.subscribedAt === undefined) return false
    return error instanceof ConnectionError && !FINAL_REASONS.includes(error.disconnectCause.byRemote?.reason)
  }

  private async connectOnce(): Promise<void> {
    const { filters, qos, retainAsPublished, reconnect, ...login } = this.options
    const client = this.attach(new MqttClient(this.target, await dial(this.target)))
    try {
      if (this.stopped.signal.aborted) return
      client.receiving = this.receiving
      const resumed = await client.logIn(login)
      // Subscribing again would repeat the retained messages.
      if (!resumed || this.subscribedAt === undefined)
        await client.subscribe(filters, lowerQos(qos, (client.limits.maximumQoS ?? 2) as QoS), retainAsPublished)
      this.subscribedAt = performance.now()
      this.outage = undefined
      if (!this.receiving) return this.stop()
      this.listener.subscribed(resumed)
      const failure = await client.ended
      if (failure !== undefined) throw failure
    } finally {
      await client.close()
    }
  }

  /** Before the login, because a resumed session's messages may arrive together with the CONNACK. */
  private attach(client: MqttClient): MqttClient {
    this.client = client
    client.unreleased = this.unreleased
    client.onMessage = (message) => this.listener.message(message)
    client.onProgress = () => {
      const handled = this.listener.afterRead?.()
      if (handled === undefined) return
      client.stream.pause()
      void handled.then(() => client.stream.resume())
    }
    return client
  }
}
