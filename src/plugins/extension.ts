import type { Broker } from '../broker/index.js'
import { ending } from '../broker/model/endings.js'
import { Origin } from '../broker/model/origin.js'
import type { Log } from '../broker/ports/log.js'
import { Cooldown } from '../pacing/cooldown.js'
import { isBuiltIn } from '../payload/rules.js'
import { UserError } from '../text/user-error.js'
import { covers, overlaps } from '../topics/filter.js'
import { describeThrown, type HookSet, withTimeout } from './hook.js'
import { PluginOperations } from './operations.js'
import type { PluginPublisher } from './publisher.js'
import { isPluginSubscriber, PluginSubscriptions } from './subscriptions.js'
import type { Controls, Decoder, HubMessage, PluginHub, Publication, PublishOutcome } from './types.js'
import { draftOf, viewOfClient, viewOfMessage, viewOfSubscription } from './views.js'

/** Failures are logged at most this often, because a hook can fail for every message. */
const LOG_EVERY_MS = 1000

export interface PluginHost {
  broker: Broker
  log: Log
  monitor: { read: Controls['metrics'] }
}

/**
 * One running plugin, or the embedding program: the `hub` API that it is given, and the resources to release on unload.
 */
export class Extension {
  readonly hub: PluginHub
  readonly decoders = new Map<string, Decoder>()
  readonly operations = new PluginOperations()
  errors = 0
  lastError: string | undefined
  private readonly origin: Origin
  private readonly subscriptions: PluginSubscriptions
  private readonly unloadCallbacks: (() => unknown)[] = []
  private readonly unsubscribers = new Set<() => void>()
  private readonly logging = new Cooldown(LOG_EVERY_MS)
  /** Removed on close: an embedding program's hooks outlive the broker, and must not keep it in memory. */
  private readonly hookWatchers: (() => void)[]
  private closed = false

  constructor(
    readonly hooks: HookSet,
    private readonly host: PluginHost,
    private readonly publisher: PluginPublisher,
    onHooksChanged: () => void,
  ) {
    const { name } = hooks
    const sessions = () => [...host.broker.sessions].filter((session) => !isPluginSubscriber(session))
    const logAt = (level: keyof Log) => (message: string, fields?: object) =>
      host.log[level]({ ...fields, plugin: name }, describeThrown(message))
    this.origin = new Origin('plugin', name)
    this.subscriptions = new PluginSubscriptions(host.broker, name)
    this.hookWatchers = [
      hooks.failed.on((where, error) => this.noteFailure(where, error)),
      hooks.changed.on(() => hooks.active && onHooksChanged()),
    ]
    this.hub = {
      name,
      hooks: { add: hooks.add },
      operations: { add: (...operation) => this.operations.add(...operation) },
      log: { debug: logAt('debug'), info: logAt('info'), warn: logAt('warn'), error: logAt('error') },
      publish: (message) => this.watched('publish', this.publish(message)),
      subscribe: (filter, handler) => this.watched('subscribe', this.subscribe(filter, handler)),
      kick: (clientId, why) => this.kick(clientId, why),
      clients: () => sessions().flatMap(({ connection }) => (connection ? [viewOfClient(connection)] : [])),
      subscriptions: () =>
        sessions().flatMap(({ subscriptions }) => [...subscriptions.values()].map(viewOfSubscription)),
      covers,
      overlaps,
      metrics: () => host.monitor.read(),
      addDecoder: (format, decoder) => this.addDecoder(format, decoder),
      onUnload: (callback) => void this.unloadCallbacks.push(callback),
    }
  }

  /** Never rejects. The `onUnload` callbacks may still publish. */
  async close(): Promise<void> {
    const { timeout } = this.host.broker.config.hooks
    for (const unsubscribe of this.unsubscribers) unsubscribe()
    for (const callback of this.unloadCallbacks.splice(0).reverse()) {
      const tooLate = `it did not finish within ${timeout} ms (hooks.timeout)`
      await this.guarded('onUnload', () => withTimeout(timeout, tooLate, callback()))
    }
    this.closed = true
    for (const stop of [...this.unsubscribers, ...this.hookWatchers]) stop()
  }

  /**
   * A refusal resolves instead of rejecting, because an unhandled rejection in a leftover timer would end the process.
   */
  private async publish(message: Publication): Promise<PublishOutcome> {
    const refusal = this.closed ? 'it has been unloaded' : this.publisher.refusal
    if (refusal === undefined) return this.publisher.publish(draftOf(message), this.origin)
    this.noteFailure('publish', refusal)
    return { deliveries: 0, failure: 'refused' }
  }

  private subscribe(filter: string, handler: (message: HubMessage) => unknown): Promise<() => void> {
    const { broker } = this.host
    return broker.turn.run(() => {
      if (typeof handler !== 'function') throw new UserError('The handler of a subscription must be a function')
      if (this.closed || broker.stopping) return () => {}
      const stop = this.subscriptions.add(filter, (message) =>
        this.guarded('subscription', () => handler(viewOfMessage(message))),
      )
      const unsubscribe = (): void => void (this.unsubscribers.delete(unsubscribe) && stop())
      this.unsubscribers.add(unsubscribe)
      return unsubscribe
    })
  }

  private addDecoder(format: string, decoder: Decoder): void {
    if (typeof format !== 'string' || typeof decoder !== 'function')
      throw new UserError('addDecoder takes a name and a function')
    if (isBuiltIn(format) || format === 'none') throw new UserError(`The format ${format} is built in`)
    this.decoders.set(format, decoder)
  }

  private kick(clientId: string, why = 'no reason given'): Promise<boolean> {
    const { sessions, turn } = this.host.broker
    return turn.run(() => {
      const connection = this.closed ? undefined : sessions.get(clientId)?.connection
      connection?.close(ending('kicked', `plugin ${this.hooks.name} kicked it: ${describeThrown(why)}`))
      return connection !== undefined
    })
  }

  private async guarded(where: string, call: () => unknown): Promise<void> {
    try {
      await call()
    } catch (error) {
      this.noteFailure(where, error)
    }
  }

  /** Logs a rejection. Hooks seldom await what they start, and an unhandled rejection ends the process. */
  private watched<Result>(where: string, work: Promise<Result>): Promise<Result> {
    work.catch((error) => this.noteFailure(where, error))
    return work
  }

  private noteFailure(where: string, error: unknown): void {
    const why = describeThrown(error)
    this.errors++
    this.lastError = `${where}: ${why}`
    if (!this.logging.take(where)) return
    this.host.log.error({ plugin: this.hooks.name, in: where, why, at: placeOf(error) }, 'a plugin failed')
  }
}

/** The source line that threw, unless hubctl raised the error itself. */
export function placeOf(error: unknown): string | undefined {
  if (!(error instanceof Error) || error instanceof UserError) return undefined
  return /^ +at (?!.*\(?node:|.*<anonymous>\)$)(.*)$/m.exec(String(error.stack))?.[1].replace(/\?load=\d+/, '')
}
