import type { Peer } from '../../auth/access.js'
import type { Broker, Connection, Session } from '../../broker/index.js'
import { ending } from '../../broker/model/endings.js'
import { Message } from '../../broker/model/message.js'
import type { Wire } from '../../broker/ports/wire.js'
import { OutputBuffer } from '../../client/output-buffer.js'
import { PacketSplitter } from '../../client/packet-splitter.js'
import { encode } from '../../mqtt/control.js'
import type { Frame } from '../../mqtt/frame.js'
import { CONNACK, NEVER_EXPIRES } from '../../mqtt/packet.js'

/** Receives the packets that this broker sends to a bridge. */
export interface Uplink {
  /** Bytes that have not been sent to the other broker yet. */
  readonly buffered: number
  take(frame: Frame): void
  flush(): void
  pause(): void
  resume(): void
}

/** A bridge's connection to this broker, within the process. Its session is online only while there is one. */
export class LocalEnd implements Wire {
  readonly v5 = true
  readonly peer: Peer
  readonly output = new OutputBuffer((bytes) => {
    this.connection.received(bytes, bytes.length)
    return true
  })
  readonly ended: Promise<string>
  private readonly connection: Connection
  private readonly input = new PacketSplitter((frame) => this.take(frame))
  private onEnded: (why: string) => void = () => {}

  /** `window`: how many messages may await their ack at first. */
  constructor(
    private readonly broker: Broker,
    name: string,
    clientId: string,
    private readonly uplink: Uplink,
    window: number,
  ) {
    this.peer = { address: 'bridge', port: 0, listener: `bridge:${name}`, loopback: true }
    this.ended = new Promise((resolve) => {
      this.onEnded = resolve
    })
    this.connection = broker.accept(this, name)
    const properties = { sessionExpiryInterval: NEVER_EXPIRES, receiveMaximum: window }
    this.output.add(encode({ cmd: 'connect', protocolVersion: 5, clientId, clean: false, keepalive: 0, properties }, 5))
    this.output.flush()
  }

  get session(): Session | undefined {
    return this.connection.session
  }

  get maxPacketSize(): number {
    return this.broker.config.limits.packetSize
  }

  get buffered(): number {
    return this.uplink.buffered
  }

  /** Of a message that awaits its ack, unless it has left memory. */
  topicOf(packetId: number): string | undefined {
    const window = this.session?.deliveryQueue.inflight
    if (!window?.awaits(packetId)) return undefined
    return this.broker.backlog.read(window.slot(packetId), new Message())?.topic.toString()
  }

  setWindow(size: number): void {
    this.connection.writer.maxInflight = size
  }

  /** Has the broker send again, in order, all that awaits an ack. */
  rewind(): void {
    this.output.flush()
    this.broker.turn.later(() => {
      if (this.connection.ending === undefined) this.session?.deliveryQueue.requeue(0)
    })
  }

  drained(): void {
    if (this.connection.writer.backlog > 0) this.connection.drained()
  }

  /** What is `planned` is no problem to a trace. */
  disconnect(why: string, planned: boolean): Promise<string> {
    this.output.flush()
    if (planned) this.connection.close(ending('disconnect', why))
    else this.connection.closed(why)
    return this.ended
  }

  write(bytes: Buffer, start: number, end: number): void {
    this.input.add(bytes.subarray(start, end))
    this.uplink.flush()
  }

  pause(): void {
    this.uplink.pause()
  }

  resume(): void {
    this.uplink.resume()
  }

  close(): void {
    this.onEnded(this.connection.ending?.why ?? 'it was closed')
  }

  private take(frame: Frame): void {
    if (frame.header >> 4 !== CONNACK) this.uplink.take(frame)
  }
}
