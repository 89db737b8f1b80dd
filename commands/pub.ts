import { Args, Flags, type Interfaces } from '@oclif/core'
import { BulkPublisher } from '../src/client/bulk-publisher.js'
import { MqttClient } from '../src/client/mqtt-client.js'
import { linePayloads, wholePayload } from '../src/client/payloads.js'
import type { MessageProperties } from '../src/mqtt/message-properties.js'
import { printable } from '../src/text/printable.js'
import { MAX_TOPIC_BYTES, topicFault } from '../src/topics/topic.js'
import { throwIfRefused } from '../src/ui/client/client-text.js'
import { ClientCommand, qosFlag } from '../src/ui/command/client-command.js'
import { durationFlag } from '../src/ui/command/duration-flag.js'
import { encodeFlags, encoderFor } from '../src/ui/command/payload-flags.js'
import { connectOptionsOf, sessionFlags } from '../src/ui/command/session-flags.js'

const helpGroup = 'MQTT 5.0 PROPERTY'
const MAX_EXPIRY_SECONDS = 0xffffffff

export default class Pub extends ClientCommand {
  static override summary = 'Publish a message, to this broker or any other'
  static override description =
    'With no PAYLOAD it reads standard input. It exits 1 if the broker refuses, which a broker can say only on MQTT 5.0, at QoS 1 or 2.'
  static override examples = [
    '<%= config.bin %> pub plant/line1/temp 21.5',
    "<%= config.bin %> pub cmnd/relay '' --retain",
    '<%= config.bin %> pub firmware/v2 --file image.bin --url mqtts://example.org -u ops',
    `<%= config.bin %> pub meters/7 '{"temp": 21.5}' --encode cbor`,
    'tail -f app.log | <%= config.bin %> pub logs/app --lines',
  ]
  static override args = {
    topic: Args.string({ required: true, ignoreStdin: true }),
    payload: Args.string({ ignoreStdin: true }),
  }
  static override flags = {
    file: Flags.string({ char: 'f', helpValue: 'FILE', summary: 'Take the payload from this file' }),
    lines: Flags.boolean({ char: 'l', summary: 'A message for each line that is not empty' }),
    qos: qosFlag({ default: 1, summary: 'The QoS. At 0 the broker sends no acknowledgement' }),
    retain: Flags.boolean({
      char: 'r',
      summary: 'Retain it for later subscribers; an empty payload deletes the retained message',
    }),
    ...sessionFlags,
    ...encodeFlags,
    json: Flags.boolean({ summary: 'Print the counts as JSON' }),
    property: Flags.string({
      helpGroup,
      helpValue: 'NAME=VALUE',
      multiple: true,
      multipleNonGreedy: true,
      summary: 'A user property',
    }),
    'content-type': Flags.string({ helpGroup, helpValue: 'TYPE', summary: 'Such as application/json' }),
    'response-topic': Flags.string({ helpGroup, helpValue: 'TOPIC', summary: 'Where the answer should go' }),
    correlation: Flags.string({ helpGroup, helpValue: 'TEXT', summary: 'Correlation data, for the answer to carry' }),
    expiry: durationFlag({ helpGroup, summary: 'Drop it if it is not delivered within this time' }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Pub)
    const { topic, payload } = args
    const { file = '-', lines, qos, retain } = flags
    const fault = topicFault(topic)
    if (fault !== undefined) this.error(`The topic ${printable(fault)}`)
    if (payload !== undefined && (flags.file !== undefined || lines))
      this.error('PAYLOAD cannot go with --file or --lines')
    if (payload === undefined && file === '-' && !lines && process.stdin.isTTY) {
      this.error("Give a PAYLOAD ('' for an empty one), --file or --lines")
    }
    const connect = connectOptionsOf(flags)
    const target = await this.target(flags)
    const properties = this.propertiesOf(flags, target.version === 5)
    const encode = await encoderFor(topic, flags, () => this.ownBroker(flags))
    const payloads = lines
      ? linePayloads(file)
      : [{ payload: payload ?? (await wholePayload(file, retain)), label: 'the message' }]
    const client = await MqttClient.open(target, connect, false)
    const publisher = new BulkPublisher(client)
    try {
      for await (const { payload, label } of payloads)
        await publisher.send({ topic, payload: encode(payload, label), qos, retain, properties }, label)
      const totals = await publisher.finish()
      if (flags.json) this.printJson(totals)
      else if (totals.unheard > 0 && totals.unheard === totals.published && !retain)
        this.printStatus('Published, but it reached no subscriber.')
      throwIfRefused(totals)
    } finally {
      await client.close()
    }
  }

  private propertiesOf(flags: Interfaces.InferredFlags<typeof Pub.flags>, v5: boolean): MessageProperties {
    const { 'content-type': contentType, 'response-topic': responseTopic, correlation, expiry, property = [] } = flags
    const given = [contentType, responseTopic, correlation, expiry, ...property].filter((value) => value !== undefined)
    if (given.length > 0 && !v5) this.error('Properties need --protocol 5.0')
    if (given.some((value) => Buffer.byteLength(String(value)) > MAX_TOPIC_BYTES))
      this.error('A property is over 64 KiB')
    const fault = responseTopic === undefined ? undefined : topicFault(responseTopic)
    if (fault !== undefined) this.error(`The response topic ${fault}`)
    return {
      contentType,
      responseTopic,
      correlationData: correlation === undefined ? undefined : Buffer.from(correlation),
      messageExpiryInterval: expiry === undefined ? undefined : Math.min(Math.ceil(expiry / 1000), MAX_EXPIRY_SECONDS),
      userProperties: property.map((pair) => {
        const at = pair.indexOf('=')
        return at < 0 ? this.error('--property takes NAME=VALUE') : [pair.slice(0, at), pair.slice(at + 1)]
      }),
    }
  }
}
