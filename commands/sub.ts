import { Args, Flags } from '@oclif/core'
import { Subscriber } from '../src/client/subscriber.js'
import { PayloadFilter } from '../src/observe/payloads/payload-filter.js'
import { LONGEST_TIMER_MS } from '../src/pacing/within.js'
import { printable } from '../src/text/printable.js'
import { UserError } from '../src/text/user-error.js'
import { filterFault } from '../src/topics/filter.js'
import { SubDecoder } from '../src/ui/client/sub-decoder.js'
import { SubOutput } from '../src/ui/client/sub-output.js'
import { lostText, reconnectedText, subscribedText } from '../src/ui/client/sub-text.js'
import { ClientCommand, qosFlag } from '../src/ui/command/client-command.js'
import { durationFlag } from '../src/ui/command/duration-flag.js'
import { decodeFlags } from '../src/ui/command/payload-flags.js'
import { connectOptionsOf, sessionFlags } from '../src/ui/command/session-flags.js'
import { checkUsage } from '../src/ui/command/usage.js'
import { SearchNotes } from '../src/ui/trace/search-notes.js'

export default class Sub extends ClientCommand {
  static override summary = 'Subscribe and print the messages, from this broker or any other'
  static override description =
    'One line a message, with its time: known formats are decoded, text is escaped, and other bytes are shown in hex. If the connection breaks, it says so and reconnects.'
  static override examples = [
    "<%= config.bin %> sub 'plant/#'",
    '<%= config.bin %> sub plant/line1/temp --count 1 --timeout 5s --raw',
    "<%= config.bin %> sub 'plant/+/state' --where 'temp > 30'",
    "<%= config.bin %> sub 'alarms/#' --client-id pager --session-expiry 1d",
    "<%= config.bin %> sub '#' --url mqtts://example.org -u ops --json > recording.jsonl",
  ]
  static override strict = false
  static override args = { filter: Args.string({ description: 'One or more', required: true, ignoreStdin: true }) }
  static override flags = {
    qos: qosFlag({ default: 2, summary: 'The highest QoS to get messages at' }),
    count: Flags.integer({ min: 1, helpValue: 'N', summary: 'Stop after this many messages' }),
    timeout: durationFlag({ summary: 'Stop after this long; exit 1 if --count was not reached' }),
    where: Flags.string({ helpValue: 'EXPR', summary: "Only payloads for which this holds, such as 'temp > 30'" }),
    'no-reconnect': Flags.boolean({ summary: 'Exit 1 if the connection breaks' }),
    ...sessionFlags,
    ...decodeFlags,
    json: Flags.boolean({ summary: 'One JSON object a line, which replay takes' }),
    raw: Flags.boolean({ summary: 'Payloads alone, unchanged unless they go to a terminal', exclusive: ['json'] }),
  }

  async run(): Promise<void> {
    const { argv, flags } = await this.parse(Sub)
    const filters = argv as string[]
    const { count, timeout } = flags
    for (const filter of filters) {
      const fault = filterFault(filter)
      if (fault !== undefined) this.error(printable(`The filter ${filter} ${fault}`))
    }
    const { where } = flags
    const filter = where === undefined ? undefined : checkUsage(() => new PayloadFilter(where), '--where')
    const options = { ...connectOptionsOf(flags), filters, qos: flags.qos, reconnect: !flags['no-reconnect'] }
    const target = await this.target(flags)
    const decoders = new SubDecoder(() => this.ownBroker(flags), flags, filters)
    const output = new SubOutput(await decoders.open(), filter, flags)
    const notes = new SearchNotes(filter?.search, (text) => this.printStatus(text))
    let written = Promise.resolve()
    let lostAt: number | undefined
    const subscriber: Subscriber = new Subscriber(target, options, {
      message: (message) => {
        output.take(message)
        if (output.done) subscriber.finish()
      },
      afterRead: () => {
        if (!output.waiting) return undefined
        written = written.then(async () => {
          await this.write(await output.render())
          if (output.done) subscriber.finish()
        })
        return written
      },
      subscribed: (resumed) => {
        if (lostAt !== undefined) {
          const text = reconnectedText(Date.now() - lostAt, resumed)
          written = written.then(async () => {
            output.decoder = (await decoders.reopen()) ?? output.decoder
            this.printStatus(text)
          })
          return
        }
        this.printStatus(subscribedText(filters, target.shown))
        if (timeout !== undefined) setTimeout(() => subscriber.stop(), Math.min(timeout, LONGEST_TIMER_MS)).unref()
      },
      lost: (error) => {
        lostAt = Date.now()
        this.printStatus(lostText(error))
      },
    })
    const interruption = this.interruption()
    interruption.addEventListener('abort', () => subscriber.stop())
    await subscriber.run().finally(() => written.then(() => decoders.close()))
    if (!output.done) notes.finish()
    if (interruption.aborted) return
    if (subscriber.outage !== undefined) throw subscriber.outage
    if (output.shown < (count ?? 0)) throw new UserError(`The time ran out after ${output.shown} of ${count}`)
  }
}
