import { Args, Flags } from '@oclif/core'
import type { Message } from '../src/broker/model/message.js'
import { Subscriber } from '../src/client/subscriber.js'
import { parseWhere } from '../src/observe/trace/where.js'
import { LONGEST_TIMER_MS } from '../src/pacing/within.js'
import { printable } from '../src/text/printable.js'
import { UserError } from '../src/text/user-error.js'
import { filterFault } from '../src/topics/filter.js'
import { lostText, messageJson, messageText, reconnectedText, subscribedText } from '../src/ui/client/sub-text.js'
import { ClientCommand, qosFlag } from '../src/ui/command/client-command.js'
import { durationFlag } from '../src/ui/command/duration-flag.js'
import { connectOptionsOf, sessionFlags } from '../src/ui/command/session-flags.js'
import { checkUsage } from '../src/ui/command/usage.js'

export default class Sub extends ClientCommand {
  static override summary = 'Subscribe and print the messages, from this broker or any other'
  static override description =
    'One line a message, with its time: text is escaped, and other bytes are shown in hex. If the connection breaks, it says so and reconnects.'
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
    json: Flags.boolean({ summary: 'One JSON object a line, which replay takes' }),
    raw: Flags.boolean({ summary: 'Payloads alone, unchanged unless they go to a terminal', exclusive: ['json'] }),
  }

  async run(): Promise<void> {
    const { argv, flags } = await this.parse(Sub)
    const filters = argv as string[]
    const { count = Number.POSITIVE_INFINITY, timeout } = flags
    for (const filter of filters) {
      const fault = filterFault(filter)
      if (fault !== undefined) this.error(printable(`The filter ${filter} ${fault}`))
    }
    const { where } = flags
    const wanted = where === undefined ? undefined : checkUsage(() => parseWhere(where), '--where')
    const options = { ...connectOptionsOf(flags), filters, qos: flags.qos, reconnect: !flags['no-reconnect'] }
    const target = await this.target(flags)
    const render = rendererOf(flags)
    const pending: Buffer[] = []
    let shown = 0
    let lostAt: number | undefined
    const subscriber: Subscriber = new Subscriber(target, options, {
      message: (message) => {
        if (wanted?.(message.payload.toString()) === false) return
        pending.push(render(message))
        if (++shown === count) subscriber.finish()
      },
      afterRead: () => (pending.length > 0 ? this.write(Buffer.concat(pending.splice(0))) : undefined),
      subscribed: (resumed) => {
        if (lostAt !== undefined) return this.printStatus(reconnectedText(Date.now() - lostAt, resumed))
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
    await subscriber.run()
    if (interruption.aborted) return
    if (subscriber.outage !== undefined) throw subscriber.outage
    if (shown < (flags.count ?? 0)) throw new UserError(`The time ran out after ${shown} of ${count}`)
  }
}

function rendererOf({
  json,
  raw,
  count,
}: {
  json?: boolean
  raw?: boolean
  count?: number
}): (message: Message) => Buffer {
  if (!raw) return (message) => Buffer.from(`${json ? messageJson(message) : messageText(message)}\n`)
  if (process.stdout.isTTY) return ({ payload }) => Buffer.from(`${printable(payload.toString())}\n`)
  // With no separator, a single payload can be saved as a file.
  const separator = Buffer.from(count === 1 ? '' : '\n')
  return ({ payload }) => Buffer.concat([payload, separator])
}
