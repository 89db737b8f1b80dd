import type { Broker } from '../../broker/index.js'
import type { Log } from '../../broker/ports/log.js'
import type { PluginDecoders } from '../../payload/content.js'
import type { PayloadRule } from '../../payload/rules.js'
import { messageOf } from '../../text/user-error.js'
import { BirthLog } from './birth-log.js'
import type { PayloadContext } from './payload-context.js'

/** The broker's side of decoding. It decodes nothing: it copies Sparkplug births and deaths as they pass. */
export class BrokerPayloads implements PayloadContext {
  readonly births: BirthLog

  constructor(
    private readonly broker: Pick<Broker, 'config' | 'events' | 'turn'>,
    log: Pick<Log, 'warn'>,
    readonly plugins: PluginDecoders,
  ) {
    this.births = new BirthLog({
      folder: broker.config.storage.dir,
      keeps: () => true,
      failed: (error) => log.warn({ why: messageOf(error) }, 'cannot keep Sparkplug births in the data folder'),
    })
  }

  rules(): PayloadRule[] {
    return this.broker.config.payloads
  }

  start(): void {
    const { events, turn } = this.broker
    events.birthOrDeath.on(({ topic, payload }) => this.births.add(topic.toString(), payload, turn.wall))
  }

  stop(): Promise<void> {
    return this.births.save()
  }
}
