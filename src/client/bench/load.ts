import type { QoS } from '../../mqtt/packet.js'
import type { Target } from '../target.js'

export const SHAPES = ['pairs', 'fan-in', 'fan-out', 'connections'] as const

export interface Load {
  shape: (typeof SHAPES)[number]
  /** The number of pairs, publishers, subscribers or connections, depending on the shape. */
  clients: number
  /** The total for all publishers. */
  messages: number
  qos: QoS
  /** The payload size, in bytes. */
  size: number
  /** How many of a publisher's messages may be undelivered, or how many connections may be opening, at a time. */
  window: number
  /** Messages in one write. */
  batch: number
  /** How many topics each publisher cycles through. */
  topics: number
  persistent: boolean
  /** The prefix of every topic as it is published, and as it arrives. */
  prefix: string
  subPrefix: string
  /** The timeout in ms: after this long with no progress, the remaining messages count as lost. */
  patience: number
}

export interface BenchOptions {
  target: Target
  subTarget: Target
  /** The broker's process, to read its CPU time. */
  pid?: number
  /** Ends the run early. */
  signal?: AbortSignal
  onProgress?(done: number, total: number): void
}

export interface Faults {
  lost: number
  repeated: number
  reordered: number
  /** Arrived with a different topic or payload than was sent. */
  corrupt: number
}

export interface Measures {
  seconds: number
  /** `completed` per second. */
  rate: number
  latencyMs?: { p50: number; p90: number; p99: number; p999: number; max: number }
  /** Microseconds of CPU time for each of `completed`. */
  brokerCpuUs?: number
  generatorCpuUs: number
  /**
   * The generator was almost never idle, or used more CPU time than the broker, so the broker can probably go faster.
   */
  generatorLimited: boolean
}

export interface BenchResult extends Measures, Faults {
  ok: boolean
  url: string
  load: Load
  /** Deliveries, or connections. */
  expected: number
  completed: number
  /** Why the run ended early. */
  failure?: string
}
