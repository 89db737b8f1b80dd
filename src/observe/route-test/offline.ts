import { createAccess } from '../../auth/rules.js'
import { Broker } from '../../broker/broker.js'
import type { Store } from '../../broker/store.js'
import type { Config } from '../../config/config.js'
import type { Tested } from './route-test.js'

/** The real store may belong to a running broker. */
const NO_STORE: Store = {
  async *read() {},
  commit: async () => {},
  shortage: undefined,
  close: async () => {},
}

/** A broker with a config's permits, routes and bridges, but no clients, ports or files. */
export function offlineHub(config: Config): Tested {
  const access = createAccess(config)
  const broker = new Broker(config, access, NO_STORE, { monotonic: () => 0, wall: Date.now, defer: setImmediate })
  return { broker, access }
}
