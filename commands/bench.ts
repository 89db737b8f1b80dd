import { randomBytes } from 'node:crypto'
import { Errors, Flags } from '@oclif/core'
import { bench } from '../src/client/bench/bench.js'
import { type Load, SHAPES } from '../src/client/bench/load.js'
import { STAMP_BYTES } from '../src/client/bench/payloads.js'
import { topicFault } from '../src/topics/topic.js'
import { renderBar, renderBench } from '../src/ui/client/bench-report.js'
import { ClientCommand, qosFlag } from '../src/ui/command/client-command.js'
import { durationFlag } from '../src/ui/command/duration-flag.js'
import { withProgress } from '../src/ui/command/progress.js'

const MIB = 2 ** 20
const count = Flags.custom<number, { min?: number; max: number }>({
  helpValue: 'N',
  async parse(text, _command, { min = 1, max }) {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text)
    throw new Errors.CLIError(`Expected a whole number from ${min} to ${max}`)
  },
})

export default class Bench extends ClientCommand {
  static override summary = 'Measure any broker, and check every delivery'
  static override description =
    'It exits 1 if a message is lost, repeated, out of order or changed. Latency is from publish to arrival under that load; --window 1 measures an idle broker.'
  static override examples = [
    '<%= config.bin %> bench',
    '<%= config.bin %> bench --load fan-out --clients 50 --qos 1 --persistent',
    '<%= config.bin %> bench --clients 1 --window 1 --messages 10000',
    '<%= config.bin %> bench --url mqtt://127.0.0.1:1884 --pid 4242 --json',
    '<%= config.bin %> bench --load connections --clients 5000',
  ]
  static override flags = {
    load: Flags.option({ options: SHAPES, default: 'pairs' as const, summary: 'The shape of the load' })(),
    clients: count({ max: 1e6, summary: 'Pairs, publishers or subscribers (default: 8), or connections (1000)' }),
    messages: count({
      max: 2e9,
      summary: 'Messages from all publishers together (default: enough for a million deliveries, or 4 GiB)',
    }),
    qos: qosFlag({ default: 0, summary: 'The QoS of publishers and subscribers' }),
    size: count({ min: STAMP_BYTES, max: 255 * MIB, default: 64, summary: 'Bytes of payload' }),
    window: count({
      max: 1e6,
      summary: 'Messages in flight per publisher (default: 500), or connections opening at once (50)',
    }),
    batch: count({ max: 1e6, default: 100, summary: 'Messages in one write' }),
    topics: count({ max: 1e6, default: 1, summary: 'Topics for each publisher' }),
    persistent: Flags.boolean({ summary: 'Subscribers keep sessions, which are removed afterwards' }),
    prefix: Flags.string({ helpValue: 'TOPIC', summary: 'Publish under this (default: bench/ and a random level)' }),
    'sub-url': Flags.string({ helpValue: 'URL', summary: 'Subscribe here: another node, or across a bridge' }),
    'sub-prefix': Flags.string({
      helpValue: 'TOPIC',
      summary: 'The prefix after a bridge or route has rewritten --prefix',
      dependsOn: ['prefix'],
    }),
    pid: count({ max: 2 ** 31, summary: "The broker's process, to report its CPU time (Linux)" }),
    timeout: durationFlag({ summary: 'Give up after this long without a delivery (default: 10s)' }),
    json: Flags.boolean({ summary: 'Print JSON' }),
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(Bench)
    const { load: shape, qos, size, topics, persistent = false, pid } = flags
    const connecting = shape === 'connections'
    const { clients = connecting ? 1000 : 8, prefix = `bench/${randomBytes(3).toString('hex')}` } = flags
    const { window = connecting ? 50 : Math.min(500, Math.ceil((4 * MIB) / size)), 'sub-prefix': subPrefix = prefix } =
      flags
    const { messages = Math.ceil(Math.min(1e6, (4096 * MIB) / size) / (shape === 'fan-out' ? clients : 1)) } = flags
    const fault = topicFault(`${prefix}/0/0`) ?? topicFault(`${subPrefix}/0/0`)
    if (fault !== undefined) this.error(`The prefix ${fault}`)
    const pace = { window, batch: Math.min(flags.batch, window), patience: flags.timeout ?? 10_000 }
    const load: Load = { shape, clients, messages, qos, size, topics, persistent, prefix, subPrefix, ...pace }
    const target = await this.target(flags)
    const subTarget = await this.target({ ...flags, url: flags['sub-url'] ?? flags.url })
    const signal = this.interruption()
    const result = await withProgress((show) =>
      bench(load, { target, subTarget, pid, signal, onProgress: (done, total) => show(renderBar(done, total)) }),
    )
    if (flags.json) this.printJson(result)
    else this.print(renderBench(result))
    if (!result.ok) process.exitCode = 1
  }
}
