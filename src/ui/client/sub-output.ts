import type { Message } from '../../broker/model/message.js'
import type { PayloadFilter } from '../../observe/payloads/payload-filter.js'
import { describeContent } from '../../observe/trace/content.js'
import type { PayloadDecoder } from '../../payload/decoder.js'
import { printable } from '../../text/printable.js'
import { jsonLine } from '../command/command.js'
import { messageText, type SubLine } from './sub-text.js'

interface SubOutputOptions {
  json?: boolean
  raw?: boolean
  count?: number
}

/**
 * Decodes, filters and renders what `sub` receives. Whether a message counts is decided as it arrives, so that none
 * after the last is acknowledged. Only a condition on a plugin's format has to wait.
 */
export class SubOutput {
  shown = 0
  /** Received in this read. `wanted` is undefined until it is known. */
  private pending: { line: SubLine; wanted: boolean | undefined; decoded: boolean }[] = []

  constructor(
    public decoder: PayloadDecoder,
    private readonly filter: PayloadFilter | undefined,
    private readonly options: SubOutputOptions,
  ) {}

  get done(): boolean {
    return this.shown >= (this.options.count ?? Number.POSITIVE_INFINITY)
  }

  get waiting(): boolean {
    return this.pending.length > 0
  }

  take(message: Message): void {
    const { topic, qos, retain } = message
    // The format of a trace line, which `replay` reads.
    const time = new Date().toISOString()
    const line: SubLine = { type: 'message', time, topic: topic.toString(), qos, retain, ...describeContent(message) }
    const decoded = this.filter ? this.decoder.decodeNow(line) : this.options.raw === true
    this.pending.push({ line, decoded, wanted: decoded || !this.filter ? this.judge(line) : undefined })
  }

  /** What to print for the messages taken since the last call. */
  async render(): Promise<Buffer> {
    const pending = this.pending.splice(0)
    await this.decoder.decodeAll(pending.filter(({ decoded }) => !decoded).map(({ line }) => line))
    const shown = pending.filter(({ line, wanted }) => wanted ?? this.judge(line))
    return Buffer.concat(shown.map(({ line }) => this.bytesOf(line)))
  }

  private judge(line: SubLine): boolean {
    const wanted = !this.done && this.filter?.passes(line) !== false
    if (wanted) this.shown++
    return wanted
  }

  private bytesOf(line: SubLine): Buffer {
    const { json, raw, count } = this.options
    if (!raw) return Buffer.from(`${json ? jsonLine(line) : messageText(line)}\n`)
    const payload = Buffer.from(line.payload ?? '', line.encoding)
    if (process.stdout.isTTY) return Buffer.from(`${printable(payload.toString())}\n`)
    // With no separator, a single payload can be saved as a file.
    return count === 1 ? payload : Buffer.concat([payload, Buffer.from('\n')])
  }
}
