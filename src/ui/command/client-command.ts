import { Flags, type Interfaces } from '@oclif/core'
import { findBroker, requireBroker } from '../../api/client/discovery.js'
import { localUrlOf } from '../../client/local-url.js'
import { DEFAULT_URL, type Target, targetOf } from '../../client/target.js'
import type { QoS, Version } from '../../mqtt/packet.js'
import { HubCommand } from './command.js'
import { type LocalChoice, localIdentity } from './local-broker.js'
import { checkUsage } from './usage.js'

const VERSIONS: Record<string, Version> = { '5.0': 5, '5': 5, '3.1.1': 4, '3.1': 3 }
const helpGroup = 'BROKER'

export const qosFlag = Flags.custom<QoS>({
  char: 'q',
  options: ['0', '1', '2'],
  parse: async (text) => Number(text) as QoS,
})

export const clientIdFlag = Flags.string({
  helpGroup,
  char: 'i',
  helpValue: 'ID',
  summary: 'The client id (default: random). Any session with this id is ended',
})

/** The base of a command that is an MQTT client of any broker. */
export abstract class ClientCommand extends HubCommand {
  static override baseFlags = {
    url: Flags.string({
      helpGroup,
      helpValue: 'URL',
      summary: `mqtt://, mqtts://, ws:// or wss:// (default: your running hubctl, else ${DEFAULT_URL})`,
      exclusive: ['config', 'node'],
    }),
    config: Flags.string({
      helpGroup,
      char: 'c',
      helpValue: 'FILE',
      summary: 'Pick the hubctl that serves this config',
    }),
    node: Flags.string({ helpGroup, helpValue: 'NAME', summary: 'Pick the hubctl of this name' }),
    username: Flags.string({ helpGroup, char: 'u', helpValue: 'NAME', summary: 'Or set HUBCTL_USERNAME' }),
    password: Flags.string({
      helpGroup,
      char: 'P',
      helpValue: 'TEXT',
      summary: 'Prefer HUBCTL_PASSWORD, which other users cannot see',
    }),
    ca: Flags.string({
      helpGroup,
      helpValue: 'FILE',
      summary: "Certificate authorities to trust, instead of Node's own list",
    }),
    cert: Flags.string({ helpGroup, helpValue: 'FILE', summary: 'A client certificate', dependsOn: ['key'] }),
    key: Flags.string({
      helpGroup,
      helpValue: 'FILE',
      summary: "The client certificate's private key",
      dependsOn: ['cert'],
    }),
    protocol: Flags.string({ helpGroup, options: Object.keys(VERSIONS), default: '5.0', summary: 'The MQTT version' }),
  }

  protected async target(flags: Interfaces.InferredFlags<typeof ClientCommand.baseFlags>): Promise<Target> {
    const { ca, cert, key, protocol } = flags
    const url = flags.url ?? (await ownBrokerUrl(flags))
    const target = checkUsage(() => targetOf(url, { version: VERSIONS[protocol], certificate: { ca, cert, key } }))
    const { HUBCTL_USERNAME, HUBCTL_PASSWORD } = process.env
    target.username = flags.username ?? target.username ?? (HUBCTL_USERNAME || undefined)
    target.password = flags.password ?? target.password ?? (HUBCTL_PASSWORD || undefined)
    return target
  }

  /** Aborts at the first Ctrl-C; a second ends the process. */
  protected interruption(): AbortSignal {
    const controller = new AbortController()
    process.once('SIGINT', () => controller.abort())
    return controller.signal
  }
}

async function ownBrokerUrl(choice: LocalChoice): Promise<string> {
  const identity = await localIdentity(choice, choice.config === undefined ? findBroker : requireBroker)
  return (identity && localUrlOf(identity.listeners)) ?? DEFAULT_URL
}
