import { parseRequestedFilter } from '../topics/filter.js'
import { TOO_MANY_LEVELS } from '../topics/topic.js'
import { Frame } from './frame.js'
import { type QoS, SUBSCRIBE, type Version } from './packet.js'
import { Property, PropertyBlock } from './properties.js'
import { Reason } from './reasons.js'

const block = new PropertyBlock()

export interface FilterEntry {
  requested: string
  qos: QoS
  noLocal: boolean
  retainAsPublished: boolean
  retainHandling: number
  identifier: number | undefined
}

/** Reads a SUBSCRIBE or UNSUBSCRIBE a few filters at a time, because one packet can hold very many. */
export class FilterReader {
  readonly packetId: number
  private readonly identifier: number | undefined

  constructor(
    private frame: Frame,
    private readonly version: Version,
  ) {
    this.packetId = frame.packetId()
    const identifierAt = version === 5 ? block.read(frame, frame.header >> 4).offsetOf(Property.subscriptionId) : 0
    const { at } = frame
    // [MQTT-3.8.3-2] [MQTT-3.10.3-2]
    if (at === frame.end) frame.fail('list of filters', 'is empty', Reason.protocolError, at)
    frame.at = identifierAt
    this.identifier = identifierAt === 0 ? undefined : frame.varint('subscription identifier')
    frame.at = at
  }

  get done(): boolean {
    return this.frame.at === this.frame.end
  }

  /** Reads up to `count` filters, of those that begin within the next `bytes` bytes. */
  take(count: number, bytes: number): FilterEntry[] {
    const entries: FilterEntry[] = []
    const until = this.frame.at + bytes
    while (!this.done && entries.length < count && this.frame.at < until) entries.push(this.next())
    return entries
  }

  /** Copies the packet, so that reading can continue after the input buffer has been reused. */
  keep(): void {
    const { bytes, start, end, at } = this.frame
    this.frame = new Frame()
    this.frame.open(Buffer.from(bytes.subarray(start, end)), 0, end - start)
    this.frame.at = at - start
  }

  private next(): FilterEntry {
    const frame: Frame = this.frame
    const requested = frame.text('filter')
    const parsed = parseRequestedFilter(requested)
    // The limit on levels is hubctl's, not MQTT's, so exceeding it refuses only that filter, not the packet.
    if (typeof parsed === 'string' && parsed !== TOO_MANY_LEVELS) frame.fail('filter', parsed)
    const shared = typeof parsed !== 'string' && parsed.group !== undefined
    const options = frame.header >> 4 === SUBSCRIBE ? this.readOptions(shared) : 0
    return {
      requested,
      qos: (options & 0x03) as QoS,
      noLocal: (options & 0x04) !== 0,
      retainAsPublished: (options & 0x08) !== 0,
      retainHandling: options >> 4,
      identifier: this.identifier,
    }
  }

  private readOptions(shared: boolean): number {
    const { frame } = this
    const field = 'options byte'
    const options = frame.byte(field)
    if (options & (this.version === 5 ? 0xc0 : 0xfc)) frame.fail(field, 'sets reserved bits') // [MQTT-3.8.3-5]
    if ((options & 0x03) === 0x03) frame.fail(field, 'asks for QoS 3', Reason.protocolError)
    if ((options & 0x30) === 0x30) frame.fail(field, 'asks for retain handling 3', Reason.protocolError)
    // [MQTT-3.8.3-4]
    if (shared && options & 0x04) frame.fail(field, 'sets No Local on a shared subscription', Reason.protocolError)
    return options
  }
}
