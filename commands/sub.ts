import { Args, Flags } from '@oclif/core'
import { chalkStderr } from 'chalk'
import type { Message } from '../src/broker/model/message.js'
import { MqttClient } from '../src/client/mqtt-client.js'
import { lowerQos, type QoS } from '../src/mqtt/packet.js'
import { LONGEST_TIMER_MS } from '../src/pacing/within.js'
import { printable } from '../src/text/printable.js'
import { UserError } from '../src/text/user-error.js'
import { filterFault } from '../src/topics/filter.js'
import { messageJson, messageText } from '../src/ui/client/sub-text.js'
import { ClientCommand, clientIdFlag, qosFlag } from '../src/ui/command/client-command.js'
import { durationFlag } from '../src/ui/command/duration-flag.js'

export default class Sub extends ClientCommand {
  static override summary = 'Subscribe and print the messages, from this broker or any other'
  static override description = 'One line a message: text is escaped, and other bytes are shown in hex.'
  static override examples = [
    "<%= config.bin %> sub 'plant/#'",
    '<%= config.bin %> sub plant/line1/temp --count 1 --timeout 5s --raw',
    "<%= config.bin %> sub '#' --url mqtts://example.org -u ops --json > recording.jsonl",
  ]
  static override strict = false
  static override args = { filter: Args.string({ description: 'One or more', required: true, ignoreStdin: true }) }
  static override flags = {
    qos: qosFlag({ default: 2, summary: 'The highest QoS to get messages at' }),
    count: Flags.integer({ min: 1, helpValue: 'N', summary: 'Stop after this many messages' }),
    timeout: durationFlag({ summary: 'Stop after this long; exit 1 if --count was not reached' }),
    'client-id': clientIdFlag,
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
    const target = await this.target(flags)
    const client = await MqttClient.open(target, { clientId: flags['client-id'] })
    const render = rendererOf(flags)
    const pending: Buffer[] = []
    let shown = 0
    client.onMessage = (message) => {
      if (shown === count) return
      shown++
      pending.push(render(message))
    }
    let subscribed = false
    client.onProgress = () => {
      client.stream.pause()
      this.write(Buffer.concat(pending.splice(0))).then(() => client.stream.resume())
      if (subscribed && shown === count) client.close()
    }
    try {
      await client.subscribe(filters, lowerQos(flags.qos, (client.limits.maximumQoS ?? 2) as QoS))
      subscribed = true
      if (shown === count) return
      this.printStatus(
        chalkStderr.dim(printable(`Subscribed to ${filters.join(' ')} on ${target.shown}. Ctrl-C stops.`)),
      )
      const interruption = this.interruption()
      interruption.addEventListener('abort', () => client.close())
      if (timeout !== undefined) setTimeout(() => client.close(), Math.min(timeout, LONGEST_TIMER_MS)).unref()
      const failure = await client.ended
      if (failure !== undefined) throw failure
      if (shown < (flags.count ?? 0) && !interruption.aborted)
        throw new UserError(`The time ran out after ${shown} of ${count}`)
    } finally {
      await client.close()
    }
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
