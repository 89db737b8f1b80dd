import { Args, Flags } from '@oclif/core'
import type { QoS } from '../src/mqtt/packet.js'
import type { RouteQuestion } from '../src/observe/route-test/route-test.js'
import { topicFault } from '../src/topics/topic.js'
import { BrokerCommand } from '../src/ui/command/broker-command.js'
import { UsageError } from '../src/ui/command/usage.js'
import { renderRouteAnswer } from '../src/ui/trace/route-answer.js'

export default class RouteTest extends BrokerCommand {
  static override summary = 'Show what a publish would do, without sending it'
  static override description =
    'It asks the running broker or, if there is none, reads the config file (--config, else ./hubctl.yml). It exits 1 if the publisher that you name is denied. Where nobody matches, it shows the nearest filters.'
  static override examples = [
    '<%= config.bin %> route-test plant/line1/temp',
    '<%= config.bin %> route-test plant/line1/temp --user sensor --client line1 --qos 1',
    '<%= config.bin %> route-test t --offline --config hubctl.yml',
  ]
  static override args = {
    topic: Args.string({ required: true, description: 'The topic to publish to', ignoreStdin: true }),
  }
  static override flags = {
    user: Flags.string({ helpValue: 'NAME', summary: "Publish with this user's permits" }),
    client: Flags.string({
      helpValue: 'ID',
      summary: 'Publish with this client id, and as its user if it has a session',
    }),
    qos: Flags.integer({ min: 0, max: 2, default: 0, helpValue: '0|1|2', summary: 'Publish at this QoS' }),
    retain: Flags.boolean({ summary: 'Publish as a retained message' }),
    offline: Flags.boolean({ summary: 'Read the config file even if a broker runs' }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(RouteTest)
    const { user, client, qos, retain } = flags
    if (flags.offline && (flags.hub ?? flags.node) !== undefined) this.error('--offline cannot go with --hub or --node')
    const fault = topicFault(args.topic)
    if (fault !== undefined) throw new UsageError(`The topic ${fault}`, 'Name one topic, as a publisher would.')
    const question: RouteQuestion = { topic: args.topic, user, client, qos: qos as QoS, retain }
    const api = flags.offline ? undefined : await this.connectIfRunning(flags)
    const answer = api
      ? await api.call('route-test', question)
      : await (await import('../src/api/client/offline-route-test.js')).routeTestOffline(flags.config, question)
    this.report(flags, answer, renderRouteAnswer)
    if (!answer.allowed) process.exitCode = 1
  }
}
