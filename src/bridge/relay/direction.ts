import { createHash } from 'node:crypto'
import { crc32 } from 'node:zlib'
import { Arena, Route } from '../../broker/index.js'
import { BRIDGE_MARK } from '../../client/bridge-mark.js'
import type { OutputBuffer } from '../../client/output-buffer.js'
import { TargetTopics } from '../../config/checks/target-topics.js'
import type { BridgeRule } from '../../config/config.js'
import { copyBytes, NO_BYTES, varintSize, writeUint16, writeVarint } from '../../mqtt/bytes.js'
import { encodeProperties } from '../../mqtt/message-properties.js'
import type { Publish } from '../../mqtt/publish.js'
import { MAX_LEVELS, MAX_TOPIC_BYTES, Topic, topicFault } from '../../topics/topic.js'
import { Trie } from '../../topics/trie.js'

export interface RelayEnd {
  readonly output: OutputBuffer
  readonly v5: boolean
  readonly maxPacketSize: number
}

/** Why a message cannot be forwarded. */
export interface ForwardFailure {
  reason: 'hop-limit' | 'rejected'
  why: string
}

interface CompiledRule {
  index: number
  prefix: Buffer
  levels: number
  route: Route | undefined
  /** Whether a forwarded message may match a rule of the opposite direction. */
  mayEcho: boolean
}

const CHECKSUM_DIGITS = 8
/** Scratch space for the topic that a rule's `target` produces. */
const arena = new Arena()
const mapped = new Topic()

const checksumOf = (topic: Buffer): string => crc32(topic).toString(16).padStart(CHECKSUM_DIGITS, '0')

export const NO_RULE: ForwardFailure = { reason: 'rejected', why: 'no rule of the bridge matches it any more' }
const LOOP: ForwardFailure = { reason: 'hop-limit', why: 'it has crossed this bridge before, so bridges form a ring' }

export const tooLarge = (size: number, { maxPacketSize }: RelayEnd): ForwardFailure => ({
  reason: 'rejected',
  why: `it takes ${size} bytes, and the broker it goes to allows ${maxPacketSize}`,
})

/** One direction of a bridge: which messages are forwarded, and how they are rewritten for the other side. */
export class BridgeDirection {
  private readonly rules = new Trie<CompiledRule>()
  private readonly found: CompiledRule[] = []
  /** A user property added to every forwarded message, which identifies one that returns through a loop. */
  private readonly mark: Buffer
  /**
   * A second property, on messages that may echo. It ends in a checksum of the topic, so a copy on another topic is not
   * taken for an echo.
   */
  private readonly echoMark: Buffer

  /**
   * `identity` is unique to this direction, and constant for the life of the bridge's session. `back` is the opposite
   * direction's rules.
   */
  constructor(rules: BridgeRule[], identity: string, back: BridgeRule[] = []) {
    rules.forEach((rule, index) => {
      const { topic, prefix, target } = rule
      const targets = TargetTopics.ofBridge(rule)
      this.rules.ensure(topic, () => ({
        index,
        prefix: Buffer.from(prefix),
        levels: prefix.split('/').length - 1,
        route: target === undefined ? undefined : new Route({ source: topic, target, maxQos: 2, retain: false }),
        mayEcho: back.some((other) => targets.overlapsFilter(other.topic)),
      }))
    })
    const token = createHash('sha256').update(identity).digest('base64url').slice(0, 8)
    this.mark = encodeProperties({ userProperties: [[BRIDGE_MARK, token]] })
    this.echoMark = encodeProperties({ userProperties: [[BRIDGE_MARK, `${token}.${checksumOf(NO_BYTES)}`]] })
  }

  matches(topic: Topic): boolean {
    return this.ruleOf(topic) !== undefined
  }

  /** The topic that a forwarded message has on the other side, and the index of the rule that gives it. */
  mappingOf(topic: Topic): { topic: string; index: number } | undefined {
    const rule = this.ruleOf(topic)
    return rule && { topic: `${rule.prefix}${mapTopic(rule, topic)}`, index: rule.index }
  }

  /** The topic that a forwarded message has on the other side, if it may echo from there. */
  echoTopicOf(topic: Topic): string | undefined {
    const rule = this.ruleOf(topic)
    return rule?.mayEcho ? `${rule.prefix}${mapTopic(rule, topic)}` : undefined
  }

  /**
   * Whether an incoming 5.0 message is one that this direction forwarded, and that the other broker sent back despite
   * No Local.
   */
  isEcho(message: Publish): boolean {
    const { topic, propertiesStart, payloadStart } = message
    if (payloadStart - propertiesStart < this.echoMark.length || !message.rawProperties.includes(this.mark))
      return false
    return message.rawProperties.includes(this.echoMarkOf(topic.bytes.subarray(topic.start, topic.end)))
  }

  /** Writes the message to the given end, keeping its packet id. */
  forward(message: Publish, header: number, to: RelayEnd): ForwardFailure | undefined {
    const { bytes, propertiesStart, payloadStart, end } = message
    const { mark } = this
    const rule = this.ruleOf(message.topic)
    if (rule === undefined) return NO_RULE
    if (payloadStart - propertiesStart >= mark.length && message.rawProperties.includes(mark)) return LOOP
    const { prefix } = rule
    const topic = mapTopic(rule, message.topic)
    const fault = rule.route?.fault(topic)
    if (fault !== undefined) return { reason: 'rejected', why: `under its target, ${fault}` }
    const topicSize = prefix.length + topic.size
    if (topicSize > MAX_TOPIC_BYTES || rule.levels + topic.levels > MAX_LEVELS) {
      return { reason: 'rejected', why: `with its prefix, the topic ${topicFault(`${prefix}${topic}`)}` }
    }
    const properties = payloadStart - propertiesStart + mark.length + (rule.mayEcho ? this.echoMark.length : 0)
    const length =
      2 + topicSize + (header & 6 ? 2 : 0) + (to.v5 ? varintSize(properties) + properties : 0) + end - payloadStart
    const size = 1 + varintSize(length) + length
    if (size > to.maxPacketSize) return tooLarge(size, to)
    let at = to.output.reserve(size)
    const target = to.output.bytes
    target[at] = header
    at = writeUint16(target, writeVarint(target, at + 1, length), topicSize)
    const topicAt = at
    at = topic.writeTo(target, copyBytes(prefix, 0, prefix.length, target, at))
    if (header & 6) at = writeUint16(target, at, message.packetId)
    if (to.v5) {
      at = copyBytes(bytes, propertiesStart, payloadStart, target, writeVarint(target, at, properties))
      target.set(mark, at)
      at += mark.length
      if (rule.mayEcho) at += this.echoMarkOf(target.subarray(topicAt, topicAt + topicSize)).copy(target, at)
    }
    copyBytes(bytes, payloadStart, end, target, at)
    return undefined
  }

  private echoMarkOf(topic: Buffer): Buffer {
    const { echoMark } = this
    echoMark.write(checksumOf(topic), echoMark.length - CHECKSUM_DIGITS, 'latin1')
    return echoMark
  }

  private ruleOf(topic: Topic): CompiledRule | undefined {
    const { found } = this
    let first: CompiledRule | undefined
    for (let index = this.rules.match(topic, found) - 1; index >= 0; index--) {
      if (first === undefined || found[index].index < first.index) first = found[index]
    }
    return first
  }
}

/** The result is valid until the next call. */
function mapTopic({ route }: CompiledRule, topic: Topic): Topic {
  if (route === undefined) return topic
  arena.used = 0
  return route.name(topic, mapped, arena)
}
