import { type Broker, ForwardedMessages } from '../../broker/index.js'
import { qosOf } from '../../mqtt/packet.js'
import type { Announcer } from './announcer.js'
import type { Mirrors } from './mirrors.js'
import type { CallHandlers, LinkListener, PeerLink } from './peer-link.js'

export interface ListenerContext {
  readonly announcer: Pick<Announcer, 'byHandle' | 'checkFull'>
  readonly broker: Broker
  readonly mirrors: Pick<Mirrors, 'applyEvent' | 'opened'>
}

/** What a member does with all that comes over one link. */
export function listenerFor(
  { broker, announcer, mirrors }: ListenerContext,
  link: PeerLink,
  handlers: CallHandlers,
): LinkListener {
  const arrivals = new ForwardedMessages(broker, link.peer)
  const byHandle = mirrors.opened(link)
  return {
    reader: {
      message: (message) => arrivals.begin(message),
      delivery: (handle, header, packetId, options) => {
        // With no answer, the sender keeps it until the session is announced again, or has ended.
        const session = announcer.byHandle.get(handle)
        if (session === undefined) return
        const fate = arrivals.deliver(session, qosOf(header), (header & 1) === 1, options)
        if (packetId !== 0) link.settle(handle, packetId, session.stored)
        if (fate === 'queued' && session.stored) announcer.checkFull(session)
      },
      messageEnd: () => arrivals.finish(),
      settlement: (handle, packetId) => byHandle.get(handle)?.settle(packetId),
    },
    news: (news) => mirrors.applyEvent(link, news),
    drained: () => {
      for (const { session } of byHandle.values()) session.deliveryQueue.scheduleDrain()
    },
    handlers,
  }
}
