import { nodeName, ownerName, parseSparkplugTopic, type SparkplugTopic } from './topic.js'

export interface Sender {
  /** As in a trace, such as `client` or `will`. */
  kind?: string
  clientId?: string
  address?: string
  /** With a node's birth, if the source sees wills: its connection's will, in base64, or null for none. */
  will?: { topic: string; payload: string } | null
}

/** A birth or death, as the broker keeps it and as a trace sends it ahead of the messages that need it. */
export interface SparkplugLine {
  type: 'sparkplug'
  /** ISO 8601. It is not called `time`, because this line is no event. */
  at: string
  topic: string
  /** In base64. */
  payload: string
  from?: Sender
}

/** Older data needs the birth of its time, since a rebirth may change the aliases. */
const MAX_PER_TOPIC = 16
const MAX_KEPT_BYTES = 32 * 2 ** 20
const LINE_BYTES = 200

const sizeOf = ({ topic, payload, from }: SparkplugLine): number =>
  LINE_BYTES + topic.length + payload.length + (from === undefined ? 0 : JSON.stringify(from).length)

/** Given all lines of a `Births`, tells of a node whether its bounds may have dropped any. */
export function nodesWithLostBirths(lines: SparkplugLine[]): (node: string) => boolean {
  if (lines.reduce((bytes, line) => bytes + sizeOf(line), 0) > 0.75 * MAX_KEPT_BYTES) return () => true
  const counts = new Map<string, number>()
  for (const { topic } of lines) counts.set(topic, (counts.get(topic) ?? 0) + 1)
  const full = [...counts].filter(([, count]) => count >= MAX_PER_TOPIC)
  const nodes = new Set(full.map(([topic]) => nodeName(parseSparkplugTopic(topic) as SparkplugTopic)))
  return (node) => nodes.has(node)
}

/** The latest births and deaths of each node and device, undecoded, within a bound on memory. */
export class Births {
  bytes = 0
  /** In the order that they were added. */
  readonly lines = new Set<SparkplugLine>()
  /** Each list is oldest first, and the map is in the order of each topic's last line. */
  private readonly byKey = new Map<string, SparkplugLine[]>()
  /** The lines that a later one has replaced, with their keys, oldest first. */
  private readonly replaced = new Map<SparkplugLine, string>()

  /** Returns false if the line is known already, or is no birth or death. */
  add(line: SparkplugLine): boolean {
    const topic = parseSparkplugTopic(line.topic)
    if (topic?.kind !== 'BIRTH' && topic?.kind !== 'DEATH') return false
    const key = `${topic.kind} ${ownerName(topic)}`
    const lines = this.byKey.get(key) ?? []
    if (lines.some(({ at, payload }) => at === line.at && payload === line.payload)) return false
    const place = lines.findLastIndex(({ at }) => at <= line.at) + 1
    lines.splice(place, 0, line)
    if (lines.length > 1) this.replaced.set(lines[Math.min(place, lines.length - 2)], key)
    this.byKey.delete(key)
    this.byKey.set(key, lines)
    this.lines.add(line)
    this.bytes += sizeOf(line)
    if (lines.length > MAX_PER_TOPIC) this.dropOldest(key)
    while (this.bytes > MAX_KEPT_BYTES)
      this.dropOldest((this.replaced.values().next().value ?? this.byKey.keys().next().value) as string)
    return true
  }

  /** The birth that was in force for a node or device at an ISO time, or else its last one. */
  find(owner: string, time?: string): SparkplugLine | undefined {
    return this.byKey.get(`BIRTH ${owner}`)?.findLast((line) => time === undefined || line.at <= time)
  }

  /** What a reader of messages from an ISO time on needs: all but the lines that had been replaced by then. */
  since(time: string): SparkplugLine[] {
    const needed = new Set<SparkplugLine>()
    for (const lines of this.byKey.values())
      for (const [index, line] of lines.entries()) if (!(lines[index + 1]?.at < time)) needed.add(line)
    return [...this.lines].filter((line) => needed.has(line))
  }

  private dropOldest(key: string): void {
    const lines = this.byKey.get(key) as SparkplugLine[]
    const [oldest] = lines.splice(0, 1)
    this.lines.delete(oldest)
    this.replaced.delete(oldest)
    this.bytes -= sizeOf(oldest)
    if (lines.length === 0) this.byKey.delete(key)
  }
}
