import { createReadStream } from 'node:fs'
import { appendFile, rename, stat, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { Signal } from '../../broker/ports/signal.js'
import { Serial } from '../../pacing/serial.js'
import { Births, type Sender, type SparkplugLine } from '../../payload/sparkplug/births.js'
import { parseSparkplugTopic } from '../../payload/sparkplug/topic.js'
import { MAX_BYTES } from '../../payload/value.js'
import { isoTime } from '../../text/phrases.js'
import { type MessageLine, wasPublished } from '../trace/lines.js'

const FILE = 'sparkplug.jsonl'
const SAVE_MS = 500
/** For the sake of SD cards, a storm of births is written at about 170 MiB a day, after a first burst. */
const BYTES_PER_MS = 2
const BURST_BYTES = 32 * 2 ** 20
const SLACK_BYTES = 2 ** 20

export interface BirthFile {
  folder: string
  /** Whether payloads on a topic, or on all that a filter matches, may go to disk. */
  keeps(topics: string): boolean
  failed(error: unknown): void
}

/**
 * The Sparkplug births and deaths that a source has seen. They are kept apart from the recording, because data needs
 * its birth whole, however large or old that is. Without a file they last as long as the process.
 */
export class BirthLog {
  readonly added = new Signal<[line: SparkplugLine]>()
  private readonly births = new Births()
  private readonly saved = new WeakSet<SparkplugLine>()
  private readonly saving = new Serial()
  private loading: Promise<void> | undefined
  private timer: NodeJS.Timeout | undefined
  /** When the allowance for writing will have caught up with what was written. */
  private paidAt = Number.NEGATIVE_INFINITY

  constructor(private readonly file?: BirthFile) {}

  add(topic: string, payload: Buffer, at: number, from?: Sender): void {
    if (payload.length > MAX_BYTES) return
    const line: SparkplugLine = { type: 'sparkplug', at: isoTime(at), topic, payload: payload.toString('base64'), from }
    if (!this.births.add(line)) return
    this.added.emit(line)
    if (this.file)
      this.timer ??= setTimeout(() => this.save(), Math.max(SAVE_MS, this.paidAt - performance.now())).unref()
  }

  keeps(topics: string): boolean {
    return this.file?.keeps(topics) ?? true
  }

  /** The lines that messages from this time on may need. The file is read when it is first needed. */
  async since(at: number): Promise<SparkplugLine[]> {
    await this.load()
    return this.births.since(isoTime(at))
  }

  /** Never rejects. */
  save(): Promise<void> {
    const { file } = this
    const due = this.timer !== undefined
    clearTimeout(this.timer)
    this.timer = undefined
    return this.saving.run(async () => void (due && file && (await this.write(file).catch(file.failed))))
  }

  private async write({ folder, keeps }: BirthFile): Promise<void> {
    const path = join(folder, FILE)
    const { size } = await stat(path).catch(() => ({ size: 0 }))
    if (size > SLACK_BYTES) await this.load()
    const rewrite = size > 2 * this.births.bytes + SLACK_BYTES
    const lines = [...this.births.lines].filter((line) => (rewrite || !this.saved.has(line)) && keeps(line.topic))
    if (lines.length === 0 && !rewrite) return
    // The line break comes first, so that a line torn by a crash costs only itself.
    const text = lines.map((line) => `\n${JSON.stringify(line)}`).join('')
    this.paidAt = Math.max(this.paidAt, performance.now() - BURST_BYTES / BYTES_PER_MS) + text.length / BYTES_PER_MS
    if (rewrite) {
      await writeFile(`${path}.new`, text, { mode: 0o600, flush: true })
      await rename(`${path}.new`, path)
    } else await appendFile(path, text, { mode: 0o600, flush: true })
    for (const line of lines) this.saved.add(line)
  }

  private load(): Promise<void> {
    this.loading ??= this.read().catch((error) => error.code === 'ENOENT' || this.file?.failed(error)) as Promise<void>
    return this.loading
  }

  private async read(): Promise<void> {
    if (this.file === undefined) return
    for await (const text of createInterface(createReadStream(join(this.file.folder, FILE)))) {
      const line = parseLine(text)
      if (line && this.births.add(line)) this.saved.add(line)
    }
  }
}

/** For a source that has its messages only as lines. */
export function noteBirth(births: BirthLog, line: MessageLine): void {
  const { topic, payload, encoding, time, will } = line
  const from = will === undefined ? line.from : { ...line.from, will }
  const kind = parseSparkplugTopic(topic)?.kind
  if ((kind !== 'BIRTH' && kind !== 'DEATH') || payload === undefined) return
  if (wasPublished(line)) births.add(topic, Buffer.from(payload, encoding), Date.parse(time), from)
}

function parseLine(text: string): SparkplugLine | undefined {
  try {
    const { at, topic, payload, from } = JSON.parse(text.trim())
    const whole = [at, topic, payload].every((field) => typeof field === 'string')
    return whole ? { type: 'sparkplug', at, topic, payload, from } : undefined
  } catch {
    return undefined
  }
}
