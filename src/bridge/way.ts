import { createHash } from 'node:crypto'
import { BRIDGE_MARK } from '../client/bridge-mark.js'
import type { Output } from '../client/output.js'
import type { BridgeRule } from '../config/config.js'
import { copyBytes, varintSize, writeUint16, writeVarint } from '../mqtt/bytes.js'
import { encodeProperties } from '../mqtt/message-properties.js'
import type { Publish } from '../mqtt/publish.js'
import { MAX_LEVELS, MAX_TOPIC_BYTES, type Topic, topicFault } from '../topics/topic.js'
import { Trie } from '../topics/trie.js'

export interface End {
  readonly output: Output
  readonly v5: boolean
  readonly maxPacketSize: number
}

/** Why a message cannot cross. */
export interface Obstacle {
  reason: 'hop-limit' | 'rejected'
  why: string
}

interface Rule {
  index: number
  prefix: Buffer
  levels: number
}

const NO_RULE: Obstacle = { reason: 'rejected', why: 'no rule of the bridge matches it any more' }
const LOOP: Obstacle = { reason: 'hop-limit', why: 'it has crossed this bridge before, so bridges form a ring' }

export const tooLarge = (size: number, { maxPacketSize }: End): Obstacle => ({
  reason: 'rejected',
  why: `it takes ${size} bytes, and the broker it goes to allows ${maxPacketSize}`,
})

/** One direction of a bridge: which messages cross, and what they look like on the other side. */
export class Way {
  private readonly rules = new Trie<Rule>()
  private readonly found: Rule[] = []
  /** A user property on all that crosses, by which the way knows a message that comes round again. */
  private readonly mark: Buffer

  /** `identity` is the same for as long as the bridge's session lasts, and no other way has it. */
  constructor(rules: BridgeRule[], identity: string) {
    rules.forEach(({ topic, prefix }, index) => {
      const levels = prefix.split('/').length - 1
      this.rules.ensure(topic, () => ({ index, prefix: Buffer.from(prefix), levels }))
    })
    const token = createHash('sha256').update(identity).digest('base64url').slice(0, 8)
    this.mark = encodeProperties({ userProperties: [[BRIDGE_MARK, token]] })
  }

  /** That of the first rule that matches. */
  prefixOf(topic: Topic): Buffer | undefined {
    return this.ruleOf(topic)?.prefix
  }

  /** Writes the message to the other end, under its own packet id. */
  carry(message: Publish, header: number, to: End): Obstacle | undefined {
    const { bytes, topic, propertiesStart, payloadStart, end } = message
    const { mark } = this
    const rule = this.ruleOf(topic)
    if (rule === undefined) return NO_RULE
    if (payloadStart - propertiesStart >= mark.length && message.rawProperties.includes(mark)) return LOOP
    const { prefix } = rule
    const topicSize = prefix.length + topic.size
    if (topicSize > MAX_TOPIC_BYTES || rule.levels + topic.levels > MAX_LEVELS) {
      return { reason: 'rejected', why: `with its prefix, the topic ${topicFault(`${prefix}${topic}`)}` }
    }
    const properties = payloadStart - propertiesStart + mark.length
    const length =
      2 + topicSize + (header & 6 ? 2 : 0) + (to.v5 ? varintSize(properties) + properties : 0) + end - payloadStart
    const size = 1 + varintSize(length) + length
    if (size > to.maxPacketSize) return tooLarge(size, to)
    let at = to.output.reserve(size)
    const target = to.output.bytes
    target[at] = header
    at = writeUint16(target, writeVarint(target, at + 1, length), topicSize)
    at = copyBytes(bytes, topic.start, topic.end, target, copyBytes(prefix, 0, prefix.length, target, at))
    if (header & 6) at = writeUint16(target, at, message.packetId)
    if (to.v5) {
      at = copyBytes(bytes, propertiesStart, payloadStart, target, writeVarint(target, at, properties))
      target.set(mark, at)
      at += mark.length
    }
    copyBytes(bytes, payloadStart, end, target, at)
    return undefined
  }

  private ruleOf(topic: Topic): Rule | undefined {
    const { found } = this
    let first: Rule | undefined
    for (let index = this.rules.match(topic, found) - 1; index >= 0; index--) {
      if (first === undefined || found[index].index < first.index) first = found[index]
    }
    return first
  }
}
