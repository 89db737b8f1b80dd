import type { Decodable } from '../../payload/content.js'
import { PayloadDecoder } from '../../payload/decoder.js'
import type { Sender, SparkplugLine } from '../../payload/sparkplug/births.js'
import type { SparkplugPayload } from '../../payload/sparkplug/model.js'
import { NAMESPACE, parseSparkplugTopic, type SparkplugTopic } from '../../payload/sparkplug/topic.js'
import { type MessageLine, type TraceLine, wasPublished } from '../trace/lines.js'

/** The namespace, also behind a bridge's prefix of one or two levels. */
export const SPARKPLUG_FILTERS = ['', '+/', '+/+/'].map((prefix) => `${prefix}${NAMESPACE}/#`)

export interface SparkplugEvent {
  type: 'sparkplug-event'
  topic: SparkplugTopic
  at: number
  /** Missing if it could not be decoded. */
  payload?: SparkplugPayload
  from?: Sender
  /** Missing for a birth or death that only the log of births has. */
  message?: MessageLine
}

type Undecoded = Omit<SparkplugEvent, 'payload'> & { content: Decodable }

/** Turns a trace with its context into decoded Sparkplug events. Births and deaths that the trace lacks are put in. */
export class SparkplugEvents {
  private readonly decoder = new PayloadDecoder({ forced: { format: 'sparkplug' } })
  /** From the log of births, and not yet reached by the trace. Newest first, while `sorted`. */
  private logged: SparkplugLine[] = []
  private sorted = true

  /** Other lines pass through, in their place. With `flush`, no logged line is held back for its message. */
  async take(lines: TraceLine[], flush = false): Promise<(SparkplugEvent | TraceLine)[]> {
    const taken: (Undecoded | TraceLine)[] = []
    for (const line of lines) {
      if (line.type === 'sparkplug') {
        this.decoder.learn(line)
        if (this.sorted) this.logged.reverse()
        this.logged.push(line)
        this.sorted = false
        continue
      }
      if ('time' in line) this.release(taken, line.time)
      const event = line.type === 'message' ? this.eventOf(line) : line
      if (event) taken.push(event)
    }
    if (flush) this.release(taken)
    await this.decoder.decodeAll(taken.flatMap((item) => (item.type === 'sparkplug-event' ? item.content : [])))
    return taken.map((item) =>
      item.type === 'sparkplug-event'
        ? { ...item, payload: item.content.decoded as SparkplugPayload | undefined }
        : item,
    )
  }

  private release(taken: (Undecoded | TraceLine)[], before?: string): void {
    const { logged } = this
    if (!this.sorted) logged.sort((one, other) => Date.parse(one.at) - Date.parse(other.at)).reverse()
    this.sorted = true
    while (logged.length > 0 && (before === undefined || logged[logged.length - 1].at < before)) {
      const { topic, at, payload, from } = logged.pop() as SparkplugLine
      const content: Decodable = {
        topic,
        time: at,
        payload,
        encoding: 'base64',
        size: Buffer.byteLength(payload, 'base64'),
      }
      const parsed = parseSparkplugTopic(topic)
      if (parsed) taken.push({ type: 'sparkplug-event', topic: parsed, at: Date.parse(at), from, content })
    }
  }

  private eventOf(message: MessageLine): Undecoded | undefined {
    const topic = parseSparkplugTopic(message.topic)
    if (topic === undefined || !wasPublished(message)) return undefined
    const from = (topic.kind === 'BIRTH' || topic.kind === 'DEATH' ? this.claim(message) : undefined) ?? message.from
    return { type: 'sparkplug-event', topic, at: Date.parse(message.time), from, message, content: { ...message } }
  }

  /** Takes the message's line out of the log, and returns its sender, which includes the will. */
  private claim({ topic, time }: MessageLine): Sender | undefined {
    const { logged } = this
    for (let index = logged.length - 1; logged[index]?.at === time; index--)
      if (logged[index].topic === topic) return logged.splice(index, 1)[0].from
    return undefined
  }
}
