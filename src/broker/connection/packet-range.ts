import type { QoS } from '../../mqtt/packet.js'
import { Message } from '../model/message.js'
import type { Arena } from '../runtime/arena.js'

export const MAX_PACKETS = 1024

const source = new Message()
const copy = new Message()

/** PUBLISH packets of one version and QoS that lie end to end in the arena. Reusable. */
export class PacketRange {
  count = 0
  header = 0
  qos: QoS = 0
  v5 = false
  from = 0
  to = 0
  lastSize = 0
  /** For each packet: its topic's hash, and the offset of its packet id from `from`. */
  readonly hashes = new Int32Array(MAX_PACKETS)
  readonly idOffsets = new Int32Array(MAX_PACKETS)

  add(message: Message): void {
    const { start, end, topic } = message
    if (this.count === 0) {
      this.header = message.header
      this.qos = message.qos
      this.v5 = message.v5
      this.from = start
    }
    this.hashes[this.count] = topic.hash
    this.idOffsets[this.count++] = topic.end - this.from
    this.to = end
    this.lastSize = end - start
  }

  /** Adds copies of the packets in `others`, in another protocol version or with other flags. */
  reencode(others: PacketRange, header: number, v5: boolean, arena: Arena): void {
    for (let at = others.from; at < others.to; at = source.end) {
      source.open(arena.bytes, at, others.v5)
      copy.compose(source, source.topic, header, v5, arena)
      this.add(copy)
    }
  }
}
