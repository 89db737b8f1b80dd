import { exactDuration } from '../../config/formats/units.js'
import { encode } from '../../mqtt/control.js'
import type { Frame } from '../../mqtt/frame.js'
import { CONNECT, PACKET_NAMES, type Version } from '../../mqtt/packet.js'
import { Reason, returnCodeOf } from '../../mqtt/reasons.js'
import type { ClientRef, FaultFacts } from '../../observe/trace/lines.js'
import type { Direction, Interceptor, Link, LinkEnd, Outlet } from '../link.js'
import type { ClientRecord, Coping } from './coping.js'
import { DelayLine } from './delay-line.js'
import { PacketCutter } from './packet-cutter.js'
import { type PacketSummary, summarise } from './packet-summary.js'
import type { FaultSchedule, Strike } from './schedule.js'

const DIRECTIONS: Direction[] = ['in', 'out']

export interface FaultContext {
  schedule: FaultSchedule
  coping: Coping
  report(facts: FaultFacts): void
}

/** Injects faults into one link. What no rule strikes passes unchanged and in order. */
export class LinkFaults implements Interceptor {
  readonly in = this.outlet('in')
  readonly out = this.outlet('out')
  private readonly cutters = { in: this.cutter('in'), out: this.cutter('out') }
  private readonly lines = { in: this.delayLine('in'), out: this.delayLine('out') }
  /** Whether the rest of that direction's current packet is dropped. */
  private readonly dropping = { in: false, out: false }
  private version: Version = 4
  private record: ClientRecord | undefined = undefined
  private hasSpoken = false
  private stopped = false

  constructor(
    private readonly context: FaultContext,
    private readonly link: Link,
    private readonly who: ClientRef,
  ) {}

  stop(): void {
    this.stopped = true
    this.record?.ended(this)
    for (const direction of DIRECTIONS) this.lines[direction].clear()
  }

  private outlet(direction: Direction): Outlet {
    return {
      write: (chunk) => this.write(direction, chunk),
      end: (end) => this.end(direction, end),
    }
  }

  private cutter(direction: Direction): PacketCutter {
    return new PacketCutter({
      packet: (frame) => this.take(direction, frame),
      more: (bytes) => this.dropping[direction] || this.pass(direction, bytes),
      unreadable: (bytes) => this.pass(direction, bytes),
    })
  }

  private delayLine(direction: Direction): DelayLine {
    return new DelayLine((held) => this.link.hold(direction, held))
  }

  private write(direction: Direction, chunk: Buffer): void {
    if (this.stopped) return
    // A connection that does not begin with CONNECT is not MQTT, and is left alone.
    if (direction === 'in' && !this.hasSpoken && chunk[0] >> 4 !== CONNECT) this.leaveAlone()
    this.hasSpoken ||= direction === 'in'
    this.cutters[direction].add(chunk)
  }

  private end(direction: Direction, end: LinkEnd): void {
    if (direction === 'in') this.record?.ended(this)
    if (!this.stopped) this.cutters[direction].giveUp()
    this.lines[direction].add(() => {
      if (direction === 'out') this.stop()
      this.link.outlets[direction].end(end)
    })
  }

  private leaveAlone(): void {
    for (const direction of DIRECTIONS) this.cutters[direction].giveUp()
  }

  private take(direction: Direction, frame: Frame): void {
    const { schedule, coping } = this.context
    const packet = summarise(frame, this.version)
    const { connect } = packet
    if (this.stopped) return
    if (connect !== undefined && direction === 'in' && this.record === undefined) {
      this.version = connect.version
      Object.assign(this.who, { clientId: connect.clientId || undefined, username: connect.username })
      if (schedule.concerns(connect.clientId))
        this.record = coping.recordOf(connect.clientId || `(${this.who.address})`)
      else this.leaveAlone()
    }
    if (direction === 'in') this.record?.sent(this, packet)
    const strike = this.record && schedule.next(this.who.clientId ?? '', direction, packet.type)
    this.dropping[direction] = strike !== undefined && strike.rule.action !== 'delay' && strike.rule.action !== 'stall'
    if (strike === undefined) this.pass(direction, frame.bytes, packet)
    else this.inject(strike, direction, frame, packet)
  }

  private pass(direction: Direction, bytes: Buffer, packet?: PacketSummary, delayMs?: number): void {
    const run = (): void => {
      if (packet !== undefined && direction === 'out') this.record?.received(packet)
      this.link.outlets[direction].write(bytes)
    }
    if (!this.stopped) this.lines[direction].add(run, bytes.length, delayMs)
  }

  private inject({ rule, position }: Strike, direction: Direction, frame: Frame, packet: PacketSummary): void {
    const { action, ms = 0 } = rule
    const { type, packetId, message } = packet
    const name = `${PACKET_NAMES[type]}${packetId ? ` ${packetId}` : ''}${message?.topic ? ` on ${message.topic}` : ''}`
    const what = `${direction === 'in' ? 'its' : "the broker's"} ${name}`
    const keptBytes = 1 + Math.floor(position * (frame.bytes.length - 1))
    const reason = {
      drop: `dropped ${what}`,
      delay: `delayed ${what} by ${exactDuration(ms)}`,
      cut: `cut the link before ${what}`,
      truncate: `cut the link after ${keptBytes} of the ${frame.end} bytes of ${what}`,
      stall: `stalled the link for ${exactDuration(ms)} before ${what}`,
      refuse: 'refused its CONNECT as "server unavailable"',
    }[action]
    const cause = { rule: rule.text, action, packet: PACKET_NAMES[type], direction, packetId }
    this.context.report({ type: 'fault', ...this.who, ...cause, reason })
    this.record?.struck(action)
    if (action === 'stall') for (const each of DIRECTIONS) this.lines[each].stall(ms)
    if (action === 'stall' || action === 'delay') return this.pass(direction, frame.bytes, packet, ms)
    if (action === 'drop') return
    if (action === 'truncate') this.pass(direction, frame.bytes.subarray(0, keptBytes))
    if (action === 'refuse') this.link.outlets.out.write(this.refusal())
    this.lines[direction].add(() => this.link.cut({ by: 'fault', why: `the proxy ${reason}` }))
  }

  private refusal(): Buffer {
    const reasonCode = Reason.serverUnavailable
    const connack = { cmd: 'connack', sessionPresent: false, reasonCode, returnCode: returnCodeOf(reasonCode) } as const
    return encode(connack, this.version)
  }
}
