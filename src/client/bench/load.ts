import type { QoS } from '../../mqtt/packet.js'
import type { Target } from '../target.js'

export const SHAPES = ['pairs', 'fan-in', 'fan-out', 'connections'] as const

export interface Load {
  shape: (typeof SHAPES)[number]
  /** Pairs, publishers, subscribers or connections, by the shape. */
  clients: number
  /** From all publishers together. */
  messages: number
  qos: QoS
  /** Of a payload, in bytes. */
  size: number
  /** One publisher's messages that have not arrived everywhere yet; or connections that are being opened. */
  window: number
  /** Messages in one write. */
  batch: number
  /** How many each publisher takes turns on. */
  topics: number
  persistent: boolean
  /** The start of every topic, where it is published and where it arrives. */
  prefix: string
  subPrefix: string
  /** Milliseconds with no progress, after which the rest counts as lost. */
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
  /** With another topic or payload than was sent. */
  corrupt: number
}

export interface Measures {
  seconds: number
  /** Of `completed`, a second. */
  rate: number
  latencyMs?: { p50: number; p90: number; p99: number; p999: number; max: number }
  /** Microseconds of CPU time for each of `completed`. */
  brokerCpuUs?: number
  generatorCpuUs: number
  /** The generator was hardly ever idle, or took more CPU time than the broker, which may well do more. */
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
