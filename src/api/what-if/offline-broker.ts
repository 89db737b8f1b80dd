import { createAccess } from '../../auth/rules.js'
import { sessionIdOf, syncSubscriptions } from '../../bridge/session/local-session.js'
import { Broker, LocalClient } from '../../broker/index.js'
import type { Store } from '../../broker/ports/store.js'
import type { BridgeConfig, Config } from '../../config/config.js'
import type { RouteTestContext } from '../../observe/route-test/asker.js'

/** A store that keeps nothing. The real one may belong to a running broker. */
const NO_STORE: Store = {
  async *read() {},
  commit: async () => {},
  shortage: undefined,
  close: async () => {},
}

/** A broker with a config's permits, routes and bridges, but no clients, ports or files. */
export function offlineBroker(config: Config, access = createAccess(config)): RouteTestContext {
  const broker = new Broker(config, access, NO_STORE, {
    monotonic: () => 0,
    wall: Date.now,
    defer: setImmediate,
    after: setTimeout,
  })
  for (const bridge of config.bridges) standIn(broker, bridge)
  return { broker, access }
}

/** Connects in the bridge's place, so that its session is online, as it is while the link is up. */
function standIn(broker: Broker, { name, out }: BridgeConfig): void {
  const { session } = new LocalClient(broker, { kind: 'bridge', name, clientId: sessionIdOf(name), maxInflight: 1 })
  if (session !== undefined) syncSubscriptions(broker, session, out)
}
