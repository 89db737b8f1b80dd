import { join } from 'node:path'
import type { ClusterConfig, Config } from '../../config/config.js'
import type { Nats } from '../nats/nats.js'
import { NatsClient } from '../nats/nats-client.js'
import { type ClusterClock, SYSTEM_CLOCK } from './clock.js'
import { copiesIn, type LocalCopies } from './local-copies.js'

/** The cluster's only access to time, the network and the disk. A simulation supplies its own. */
export interface Platform {
  clock: ClusterClock
  copies: LocalCopies
  /** One attempt. Once connected, the client reconnects by itself. */
  connect(config: ClusterConfig): Promise<Nats>
}

export function systemPlatform({ name, storage }: Config): Platform {
  return {
    clock: SYSTEM_CLOCK,
    copies: copiesIn(join(storage.dir, 'cluster')),
    connect: (config) => NatsClient.connect(config, name),
  }
}
