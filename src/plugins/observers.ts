import type { Events, Session } from '../broker/index.js'
import { DROPS } from '../broker/model/drops.js'
import type { Chains } from './hook.js'
import { isPluginSubscriber } from './subscriptions.js'
import type { DeliveryInfo, HookArgument, HookName } from './types.js'
import { viewOfClient, viewOfMessage, viewOfSubscription, whoIs } from './views.js'

type Listen = () => (() => void)[]

/** Turns the broker's events into calls of the hooks that only observe. It listens only to events that have a hook. */
export class Observers {
  private readonly listening = new Map<string, (() => void)[]>()

  constructor(
    private readonly events: Events,
    private chains: Chains,
  ) {}

  follow(chains: Chains): void {
    this.chains = chains
    for (const [name, listen] of Object.entries(this.sources())) {
      const stops = this.listening.get(name)
      if (chains[name as HookName].length > 0) this.listening.set(name, stops ?? listen())
      else if (this.listening.delete(name)) for (const stop of stops ?? []) stop()
    }
  }

  /** Skips the sessions behind plugins' own subscriptions, which are not clients. */
  private notify<Name extends HookName>(
    name: Name,
    session: Session | undefined,
    view: () => HookArgument<Name>,
  ): void {
    if (session !== undefined && isPluginSubscriber(session)) return
    const hooks: Chains[Name] = this.chains[name]
    for (const hook of hooks) if (!hook.notify(view())) return
  }

  private sources(): Partial<Record<HookName, Listen>> {
    const { events } = this
    return {
      'client.connected': () => [
        events.connected.on((connection, session, resumed) =>
          this.notify('client.connected', session, () => ({ ...viewOfClient(connection), resumed })),
        ),
      ],
      'client.refused': () => [
        events.refused.on((connection, { code, why }) => {
          if (connection.clientId === undefined) return
          this.notify('client.refused', undefined, () => ({ ...viewOfClient(connection), code, why }))
        }),
      ],
      'client.disconnected': () => [
        events.disconnected.on((connection, session, { code, why }) =>
          this.notify('client.disconnected', session, () => ({ ...viewOfClient(connection), code, why })),
        ),
      ],
      'session.created': () => [
        events.sessionCreated.on((session) => this.notify('session.created', session, () => whoIs(session))),
      ],
      'session.subscribed': () => [
        events.subscribed.on((each) => this.notify('session.subscribed', each.session, () => viewOfSubscription(each))),
      ],
      'session.unsubscribed': () => [
        events.unsubscribed.on((each) =>
          this.notify('session.unsubscribed', each.session, () => viewOfSubscription(each)),
        ),
      ],
      'session.terminated': () => [
        events.sessionEnded.on((session, reason) =>
          this.notify('session.terminated', session, () => ({ ...whoIs(session), reason })),
        ),
      ],
      'message.delivered': () => [
        events.sent.on((session, message, qos) =>
          this.notify('message.delivered', session, () => ({
            ...whoIs(session),
            qos,
            message: viewOfMessage(message),
          })),
        ),
      ],
      'message.acked': () => this.listenForAcks(),
      'message.dropped': () => [
        events.dropped.on(({ reason, count, message, session, detail }) =>
          this.notify('message.dropped', undefined, () => ({
            ...(session && whoIs(session)),
            reason,
            why: detail === undefined ? DROPS[reason].sentence : `${DROPS[reason].sentence}: ${detail}`,
            count,
            message: message && viewOfMessage(message),
          })),
        ),
      ],
    }
  }

  /** The broker does not keep what it sent to a clean session, so the messages in flight are kept here. */
  private listenForAcks(): (() => void)[] {
    const { events } = this
    const inFlight = new WeakMap<Session, Map<number, DeliveryInfo>>()
    let last: DeliveryInfo['message'] | undefined
    return [
      events.sent.on((session, message, qos, packetId) => {
        if (qos === 0) return
        if (last?.id !== message.id) last = viewOfMessage(message)
        const deliveries = inFlight.get(session) ?? new Map()
        inFlight.set(session, deliveries.set(packetId, { ...whoIs(session), qos, message: last }))
      }),
      events.acknowledged.on((session, packetId, reasonCode) => {
        const delivery = inFlight.get(session)?.get(packetId)
        if (delivery === undefined) return
        inFlight.get(session)?.delete(packetId)
        this.notify('message.acked', session, () => ({ ...delivery, message: { ...delivery.message }, reasonCode }))
      }),
      events.disconnected.on((_connection, session) => inFlight.delete(session)),
    ]
  }
}
