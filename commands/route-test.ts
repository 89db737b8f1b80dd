import { isIP } from 'node:net'
import { Args, Flags } from '@oclif/core'
import type { QoS } from '../src/mqtt/packet.js'
import type { RouteQuestion } from '../src/observe/route-test/route-test.js'
import type { SubscribeQuestion } from '../src/observe/route-test/subscribe-test.js'
import { parseRequestedFilter } from '../src/topics/filter.js'
import { topicFault } from '../src/topics/topic.js'
import { BrokerCommand } from '../src/ui/command/broker-command.js'
import { UsageError } from '../src/ui/command/usage.js'
import { renderRouteAnswer } from '../src/ui/trace/route-answer.js'

export default class RouteTest extends BrokerCommand {
  static override summary = 'Show what a publish or a subscription would do, without making it'
  static override description =
    'It asks the running broker or, if there is none, reads the config file (--config, else ./hubctl.yml). It exits 1 if the client that you name is denied. Where nobody matches, it shows the nearest filters.'
  static override examples = [
    '<%= config.bin %> route-test plant/line1/temp',
    '<%= config.bin %> route-test plant/line1/temp --user sensor --client line1 --qos 1',
    "<%= config.bin %> route-test 'plant/#' --subscribe --user dashboard",
    '<%= config.bin %> route-test t --offline --config hubctl.yml',
  ]
  static override args = {
    topic: Args.string({
      required: true,
      description: 'The topic to publish to, or the filter to subscribe to',
      ignoreStdin: true,
    }),
  }
  static override flags = {
    subscribe: Flags.boolean({ summary: 'Answer for a subscription to this filter', exclusive: ['retain'] }),
    user: Flags.string({ helpValue: 'NAME', summary: "With this user's permits" }),
    anonymous: Flags.boolean({ summary: 'As a client that gives no user name', exclusive: ['user'] }),
    listener: Flags.string({ helpValue: 'URL|PORT', summary: 'As a client of this listener' }),
    address: Flags.string({ helpValue: 'IP', summary: 'From this address, for bans and from lists' }),
    client: Flags.string({
      helpValue: 'ID',
      summary: 'With this client id, and as its user if it has a session',
    }),
    qos: Flags.integer({ min: 0, max: 2, default: 0, helpValue: '0|1|2', summary: 'Publish at this QoS' }),
    retain: Flags.boolean({ summary: 'Publish as a retained message' }),
    offline: Flags.boolean({ summary: 'Read the config file even if a broker runs' }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(RouteTest)
    const { user, client, anonymous, listener, address, qos, retain, subscribe } = flags
    if (flags.offline && (flags.hub ?? flags.node) !== undefined) this.error('--offline cannot go with --hub or --node')
    const fault = subscribe ? parseRequestedFilter(args.topic) : topicFault(args.topic)
    if (typeof fault === 'string') {
      if (subscribe) throw new UsageError(`The filter ${fault}`)
      throw new UsageError(`The topic ${fault}`, 'Name one topic, as a publisher would, or add --subscribe.')
    }
    if (address !== undefined && isIP(address) === 0) throw new UsageError(`"${address}" is not an IP address`)
    const asker = { user, client, anonymous, listener, address }
    const question: SubscribeQuestion | RouteQuestion = subscribe
      ? { ...asker, filter: args.topic }
      : { ...asker, topic: args.topic, qos: qos as QoS, retain }
    const api = flags.offline ? undefined : await this.connectIfRunning(flags)
    const answer = await (api === undefined
      ? (await import('../src/api/what-if/offline-route-test.js')).routeTestOffline(flags.config, question)
      : 'filter' in question
        ? api.call('route-test.subscribe', question)
        : api.call('route-test', question))
    this.report(flags, answer, renderRouteAnswer)
    if (!answer.allowed) process.exitCode = 1
  }
}
