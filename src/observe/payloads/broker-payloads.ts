import type { Broker } from '../../broker/index.js'
import type { Origin } from '../../broker/model/origin.js'
import type { Log } from '../../broker/ports/log.js'
import type { PluginDecoders } from '../../payload/content.js'
import type { PayloadRule } from '../../payload/rules.js'
import type { Sender } from '../../payload/sparkplug/births.js'
import { messageOf } from '../../text/user-error.js'
import { overlaps } from '../../topics/filter.js'
import { BirthLog } from './birth-log.js'
import type { PayloadContext } from './payload-context.js'

/** The broker's side of decoding. It decodes nothing: it copies Sparkplug births and deaths as they pass. */
export class BrokerPayloads implements PayloadContext {
  readonly births: BirthLog

  constructor(
    private readonly broker: Pick<Broker, 'config' | 'events' | 'sessions' | 'turn'>,
    log: Pick<Log, 'warn'>,
    readonly plugins: PluginDecoders,
  ) {
    this.births = new BirthLog({
      folder: broker.config.storage.dir,
      keeps(topics) {
        const { max, payloads, exclude } = broker.config.recorder
        return max > 0 && payloads && !exclude.some((filter) => overlaps(filter, topics))
      },
      failed: (error) => log.warn({ why: messageOf(error) }, 'cannot keep Sparkplug births in the data folder'),
    })
  }

  rules(): PayloadRule[] {
    return this.broker.config.payloads
  }

  start(): void {
    const { events, turn } = this.broker
    events.birthOrDeath.on((message) => {
      const topic = message.topic.toString()
      this.births.add(topic, message.payload, turn.wall, this.senderOf(message.origin, topic))
    })
  }

  /** A node's will is kept with its birth, because doctor compares the two long after the CONNECT. */
  private senderOf(origin: Origin, topic: string): Sender {
    const { kind, clientId, address } = origin.brief
    const session =
      kind === 'client' && topic.includes('/NBIRTH/') ? this.broker.sessions.get(origin.clientId) : undefined
    if (session === undefined) return { kind, clientId, address }
    const message = session.will?.toMessage()
    if (message === undefined) return { kind, clientId, address, will: null }
    const willTopic = message.topic.toString()
    // Any other will may hold what must not go to disk.
    const payload = willTopic.includes('/NDEATH/') ? message.payload.toString('base64') : ''
    return { kind, clientId, address, will: { topic: willTopic, payload } }
  }

  stop(): Promise<void> {
    return this.births.save()
  }
}
