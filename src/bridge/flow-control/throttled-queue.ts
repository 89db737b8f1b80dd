import { Frame } from '../../mqtt/frame.js'

/**
 * Queues outgoing packets, in order, until the rate limit lets them go. The broker counts `bytes` as unsent output,
 * which bounds the queue.
 */
export class ThrottledQueue {
  bytes = 0
  private readonly waiting: Buffer[] = []
  private readonly frame = new Frame()
  private timer: NodeJS.Timeout | undefined = undefined

  /** `take` returns 0 if a packet may go now, or else the ms to wait. */
  constructor(
    private readonly take: () => number,
    private readonly send: (frame: Frame) => void,
    private readonly onEmpty: () => void,
  ) {}

  add({ bytes, start, end }: Frame): void {
    this.waiting.push(Buffer.from(bytes.subarray(start, end)))
    this.bytes += end - start
    this.timer ??= setTimeout(() => this.release())
  }

  stop(): void {
    clearTimeout(this.timer)
  }

  private release(): void {
    const { waiting, frame } = this
    while (waiting.length > 0) {
      const wait = this.take()
      if (wait > 0) {
        this.timer = setTimeout(() => this.release(), Math.ceil(wait))
        return
      }
      const packet = waiting.shift() as Buffer
      this.bytes -= packet.length
      frame.open(packet, 0, packet.length)
      this.send(frame)
    }
    this.timer = undefined
    this.onEmpty()
  }
}
