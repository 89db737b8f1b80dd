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

/** Handles all that arrives over one link. */
export function listenerFor(
  { broker, announcer, mirrors }: ListenerContext,
  link: PeerLink,
  handlers: CallHandlers,
): LinkListener {
  const forwarded = new ForwardedMessages(broker, link.peer)
  const byHandle = mirrors.opened(link)
  return {
    reader: {
      message: (message) => forwarded.begin(message),
      delivery: (handle, header, packetId, options) => {
        // Without a settlement, the sender keeps the delivery until the session is announced again or ends.
        const session = announcer.byHandle.get(handle)
        if (session === undefined) return
        const outcome = forwarded.deliver(session, qosOf(header), (header & 1) === 1, options)
        if (packetId !== 0) link.settle(handle, packetId, session.stored)
        if (outcome === 'queued' && session.stored) announcer.checkFull(session)
      },
      messageEnd: () => forwarded.finish(),
      settlement: (handle, packetId) => byHandle.get(handle)?.settle(packetId),
    },
    sessionEvent: (event) => mirrors.applyEvent(link, event),
    drained: () => {
      for (const { session } of byHandle.values()) session.deliveryQueue.scheduleDrain()
    },
    handlers,
  }
}
