import { copyBytes } from '../../mqtt/bytes.js'
import type { Frame } from '../../mqtt/frame.js'
import type { Publish } from '../../mqtt/publish.js'
import { Reason } from '../../mqtt/reasons.js'
import type { Topic } from '../../topics/topic.js'

/** Of a longer topic, `lastTopic` has only the start. */
const KEPT_TOPIC_BYTES = 96

/** Reads the PUBLISH packets of one direction of a connection, with its topic aliases. */
export class PublishReader {
  lastSize = 0
  private aliases: Map<number, Topic> | undefined = undefined
  private readonly kept = Buffer.allocUnsafe(KEPT_TOPIC_BYTES)
  private keptLength = 0
  private keptHash = 0

  /** `publish` may be shared between connections. */
  constructor(readonly publish: Publish) {}

  get lastTopic(): string {
    const cut = this.keptLength > KEPT_TOPIC_BYTES ? '…' : ''
    return this.kept.toString('utf8', 0, this.keptLength) + cut
  }

  /** Fills in `publish`, and returns its topic, unchecked. */
  read(frame: Frame, v5: boolean): Topic {
    const { publish } = this
    publish.readFields(frame, v5)
    const topic = publish.aliasAt === 0 ? publish.topic : this.resolve(frame)
    this.lastSize = frame.end - frame.start
    if (topic.hash !== this.keptHash) {
      copyBytes(topic.bytes, topic.start, Math.min(topic.end, topic.start + KEPT_TOPIC_BYTES), this.kept, 0, topic.view)
      this.keptLength = topic.size
      this.keptHash = topic.hash
    }
    return topic
  }

  private resolve(frame: Frame): Topic {
    const { topic, aliasAt, bytes } = this.publish
    const alias = bytes.readUInt16BE(aliasAt)
    this.aliases ??= new Map()
    if (topic.size > 0) this.aliases.set(alias, topic.copy())
    return this.aliases.get(alias) ?? frame.fail('topic alias', 'has not been set', Reason.protocolError, aliasAt)
  }
}
