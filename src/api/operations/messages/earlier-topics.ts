import { VALUE_BYTES } from '../../../broker/index.js'
import type { EventSource } from '../../../observe/source/event-source.js'
import { describePayload } from '../../../observe/trace/content.js'
import type { ContentView, MessageFacts, Stamp } from '../../../observe/trace/lines.js'

const NEWEST_MESSAGES = 20_000
/** `top` asks every second, and the rows are let go once it has stopped. */
const IDLE_MS = 60_000

export type EarlierMessage = Pick<MessageFacts & Stamp, 'topic' | 'time' | 'from' | 'qos'> & ContentView
export type EarlierTopics = ReadonlyMap<string, EarlierMessage>

const cache = new WeakMap<EventSource, { topics: Promise<EarlierTopics>; timer: NodeJS.Timeout }>()

/** Each topic's last message from before the broker started. */
export function earlierTopics(source: EventSource, startedAt: number): Promise<EarlierTopics> {
  const cached = cache.get(source)
  cached?.timer.refresh()
  if (cached) return cached.topics
  const topics = read(source, startedAt)
  cache.set(source, { topics, timer: setTimeout(() => cache.delete(source), IDLE_MS).unref() })
  topics.catch(() => cache.delete(source))
  return topics
}

async function read(source: EventSource, until: number): Promise<EarlierTopics> {
  const topics = new Map<string, EarlierMessage>()
  for await (const lines of source.past({ since: 0, until, limit: NEWEST_MESSAGES })) {
    for (const line of lines)
      if (line.type === 'message' && line.outcome !== 'denied' && line.outcome !== 'dropped')
        topics.set(line.topic, startOf(line))
  }
  return topics
}

function startOf({ topic, time, from, qos, size, payload, preview, encoding }: MessageFacts & Stamp): EarlierMessage {
  const kept = payload ?? preview
  const start = kept === undefined ? undefined : Buffer.from(kept, encoding).subarray(0, VALUE_BYTES)
  const content = start === undefined ? { size } : describePayload(start, size)
  return { topic, time, from, qos, ...content }
}
