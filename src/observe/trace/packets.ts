import type { Connection } from '../../broker/index.js'
import { mqttPacket } from '../../mqtt/control.js'
import { Frame } from '../../mqtt/frame.js'
import { CONNECT, PACKET_NAMES, PUBLISH, qosOf, type Version } from '../../mqtt/packet.js'
import { clientOfConnection } from './facts.js'
import type { ClientRef, PacketFacts } from './lines.js'

const MAX_DECODED_BYTES = 64 * 1024
const HIDDEN = '(hidden)'
/** What mqtt-packet puts on every packet. */
const FRAMING = ['cmd', 'length', 'payload', 'protocolId']
const PUBLISH_ONLY = ['retain', 'qos', 'dup', 'topic']

/** `end` is the end of the available bytes, which may come before the end of the packet. */
export function describePacket(
  connection: Connection,
  direction: 'in' | 'out',
  frame: Frame,
  end: number,
): PacketFacts {
  return describeFrame(clientOfConnection(connection), connection.writer.version, direction, frame, end)
}

export function describeFrame(
  client: ClientRef,
  version: Version,
  direction: 'in' | 'out',
  frame: Frame,
  end: number,
): PacketFacts {
  const type = frame.header >> 4
  const size = frame.end - frame.start
  const whole = frame.end <= end && size <= MAX_DECODED_BYTES
  const fields = whole ? decode(frame, version) : type === PUBLISH ? headOf(frame) : {}
  const who = { ...client }
  // The broker has not handled this CONNECT yet, so the connection has no client id or user.
  if (type === CONNECT) {
    who.clientId ??= fields.clientId as string | undefined
    who.username ??= fields.username as string | undefined
  }
  return { type: 'packet', ...who, direction, packet: PACKET_NAMES[type], size, fields }
}

function decode({ bytes, start, end, header }: Frame, protocolVersion: number): Record<string, unknown> {
  // A malformed packet's bytes are never shown: a damaged CONNECT still holds a password.
  let fields: Record<string, unknown> = { malformed: true }
  const parser = mqttPacket().parser({ protocolVersion })
  const omitted = header >> 4 === PUBLISH ? FRAMING : [...FRAMING, ...PUBLISH_ONLY]
  parser.on('error', () => {})
  parser.on('packet', (packet) => {
    const kept = Object.fromEntries(Object.entries(packet).filter(([name]) => !omitted.includes(name)))
    const login = packet.cmd === 'connect' || packet.cmd === 'auth'
    fields = JSON.parse(JSON.stringify(kept, (name, value) => redact(name, value, login)))
  })
  try {
    parser.parse(Buffer.from(bytes.subarray(start, end)))
  } catch {
    // mqtt-packet throws for some faults and emits others. The broker's own check names the fault.
  }
  return fields
}

/** The user properties of a login often carry a token. */
function redact(name: string, value: unknown, login: boolean): unknown {
  if (login && (name === 'password' || name === 'authenticationData' || name === 'userProperties')) return HIDDEN
  const { type, data } = (value ?? {}) as { type?: unknown; data?: unknown }
  return type === 'Buffer' && Array.isArray(data) ? `(${data.length} bytes)` : value
}

function headOf({ bytes, at, header, end }: Frame): Record<string, unknown> {
  const qos = qosOf(header)
  const topicEnd = Math.min(at + 2 + ((bytes[at] << 8) | bytes[at + 1]), end)
  const messageId = qos === 0 ? undefined : (bytes[topicEnd] << 8) | bytes[topicEnd + 1]
  const topic = bytes.toString('utf8', at + 2, topicEnd)
  return { retain: (header & 1) !== 0, qos, dup: (header & 8) !== 0, topic, messageId }
}

/** Splits the broker's output into packets. */
export class OutputSplitter {
  private readonly frame = new Frame()
  /** Bytes of a large payload that are still to come. */
  private readonly remaining = new WeakMap<Connection, number>()

  cut(connection: Connection, bytes: Buffer, start: number, end: number, found: (frame: Frame) => void): void {
    const { frame, remaining } = this
    let at = start + (remaining.get(connection) ?? 0)
    for (; at < end && frame.open(bytes, at, end); at = frame.end) found(frame)
    if (at > end) remaining.set(connection, at - end)
    else remaining.delete(connection)
  }
}
