import type { Frame } from '../../mqtt/frame.js'
import type { PublishHead } from '../../mqtt/publish-head.js'
import { Reason } from '../../mqtt/reasons.js'
import type { Topic } from '../../topics/topic.js'
import type { Message } from '../model/message.js'
import type { Arena } from '../runtime/arena.js'

/** Aliases in each direction of one connection. */
export const MAX_ALIASES = 1024
/** The bytes of topics that one connection's aliases may stand for, in each direction. */
const MAX_ALIASED_BYTES = 1024 * 1024

/** The aliases that a client set. */
export class IncomingAliases {
  private readonly topics = new Map<number, Topic>()
  private bytes = 0

  /** Replaces the message's alias with its full topic, so that the alias is never forwarded. */
  resolve(message: Message, frame: Frame, arena: Arena): void {
    const { aliasAt } = message
    const alias = message.bytes.readUInt16BE(aliasAt)
    if (alias > MAX_ALIASES) frame.fail('topic alias', `is above ${MAX_ALIASES}`, Reason.topicAliasInvalid, aliasAt)
    let topic = this.topics.get(alias)
    if (message.topic.end > message.topic.start && !topic?.equals(message.topic)) {
      this.bytes += message.topic.size - (topic?.size ?? 0)
      topic = message.topic.copy()
      this.topics.set(alias, topic)
    }
    if (this.bytes > MAX_ALIASED_BYTES) {
      frame.fail('topic alias', 'brings the aliased topics past 1 MiB', Reason.quotaExceeded, aliasAt)
    }
    if (topic === undefined) frame.fail('topic alias', 'was never given a topic', Reason.protocolError, aliasAt)
    if (!message.compose(message, topic, message.header, true, arena)) {
      frame.fail('topic alias', 'makes the packet larger than MQTT allows', Reason.packetTooLarge, aliasAt)
    }
  }
}

/** Assigns aliases to the first topics that are sent to a client, until they run out. */
export class OutgoingAliases {
  private readonly byHash = new Map<number, { alias: number; topic: Topic }>()
  private bytes = 0

  constructor(private readonly maximum: number) {}

  apply(head: PublishHead, topic: Topic): void {
    const known = this.byHash.get(topic.hash)
    if (known?.topic.equals(topic)) {
      head.alias = known.alias
      head.topic = undefined
    } else if (!known && this.byHash.size < Math.min(this.maximum, MAX_ALIASES) && this.bytes < MAX_ALIASED_BYTES) {
      head.alias = this.byHash.size + 1
      this.bytes += topic.size
      this.byHash.set(topic.hash, { alias: head.alias, topic: topic.copy() })
    }
  }
}
