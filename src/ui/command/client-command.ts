import { Flags, type Interfaces } from '@oclif/core'
import type { ApiClient } from '../../api/client/client.js'
import { findBroker, requireBroker } from '../../api/client/discovery.js'
import { localUrlOf } from '../../client/local-url.js'
import { DEFAULT_URL, type Target } from '../../client/target.js'
import type { QoS } from '../../mqtt/packet.js'
import { HubCommand } from './command.js'
import { type LocalChoice, localIdentity } from './local-broker.js'
import { loginFlags, loginTarget } from './login-flags.js'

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
  summary: 'The client id (default: random). A client that has this id is disconnected',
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
    ...loginFlags,
  }

  protected async target(flags: Interfaces.InferredFlags<typeof ClientCommand.baseFlags>): Promise<Target> {
    return loginTarget(flags.url ?? (await ownBrokerUrl(flags)), flags)
  }

  /** The API of the hubctl that `target` picks. A broker given by its URL has none. */
  protected async ownBroker(flags: LocalChoice & { url?: string }): Promise<ApiClient | undefined> {
    return flags.url === undefined ? findBroker(flags) : undefined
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
