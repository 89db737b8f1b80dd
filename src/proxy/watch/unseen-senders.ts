import type { ConnectWill } from '../../mqtt/connect.js'
import type { Facts, MessageFacts } from '../../observe/trace/lines.js'
import { BoundedCache } from '../../pacing/bounded-cache.js'
import { Topic } from '../../topics/topic.js'
import { messageKey } from './message-key.js'
import { wasRefused } from './message-lines.js'
import type { WatchedConnection, WatchedMessage } from './watched.js'

/** Explains messages that come from the broker without having just gone in: wills, and retained messages. */
export class UnseenSenders {
  /** The connections that ended with their will still set, by its key. */
  private readonly wills = new BoundedCache<number, { owner: WatchedConnection; retain: boolean } | undefined>()
  /** By the hash of the topic. */
  private readonly retained = new BoundedCache<number, WatchedMessage>()

  expectWill(owner: WatchedConnection, key: number, retain: boolean): void {
    this.wills.set(key, { owner, retain })
  }

  /** The topic's retained message, if its sender was seen and it has that key. */
  retainedWith(key: number, topic: Topic): WatchedMessage | undefined {
    const message = this.retained.get(topic.hash)
    return message?.key === key ? message : undefined
  }

  /** The lines for a message that is being reported. By now, the close that set off a will has been seen too. */
  explain(message: WatchedMessage, line: MessageFacts): Facts[] {
    const will = message.sender === undefined ? this.wills.get(message.key) : undefined
    if (will === undefined) {
      if (message.sender === undefined && message.retain) line.replayed = true
      else if (message.retain && !wasRefused(message)) this.retained.set(Topic.of(message.topic).hash, message)
      return [line]
    }
    const { owner, retain } = will
    this.wills.set(message.key, undefined)
    message.from = { kind: 'will', ...owner.who }
    if (retain) this.retained.set(Topic.of(message.topic).hash, message)
    const reason = owner.ending?.reason ?? ''
    return [
      { type: 'will', ...owner.who, topic: message.topic, retain, reason, inferred: true },
      Object.assign(line, { from: message.from, retain, inferred: true }),
    ]
  }
}

export function willKey({ topic: name, payload }: ConnectWill): number {
  return messageKey(Topic.of(name), payload, 0, payload.length)
}
