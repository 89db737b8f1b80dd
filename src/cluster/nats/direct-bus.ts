import type { Config } from '../../config/config.js'
import { messageOf, UserError } from '../../text/user-error.js'
import { HEARTBEAT_MS } from '../membership/membership.js'
import { lifetime } from '../pacing.js'
import { systemPlatform } from '../platform/platform.js'
import { Bus } from './bus.js'

/** Longer than a leader election in NATS. */
const FAILING_HEARTBEATS = 20

/** Runs a command's work on its own NATS connection. Unlike a node, a command gives up if NATS keeps failing. */
export async function withBus<Result>(
  config: Config,
  work: (bus: Bus, signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const { cluster, file = 'The default config' } = config
  if (cluster === undefined)
    throw new UserError(`${file} has no cluster key`, "Give a node's config with --config FILE.")
  const fix = 'Check that NATS runs with JetStream, and the cluster key of the config.'
  const { clock, connect } = systemPlatform(config)
  const nats = await connect(cluster).catch((error: unknown) => {
    throw new UserError(`Cannot connect to NATS: ${messageOf(error)}`, fix)
  })
  const bus = new Bus(cluster, nats, clock)
  const life = lifetime()
  let failing = 0
  const stopWatching = clock.every(HEARTBEAT_MS, () => {
    failing = bus.trouble === undefined ? 0 : failing + 1
    if (failing > FAILING_HEARTBEATS) life.abort()
  })
  try {
    return await work(bus, life.signal)
  } catch (error) {
    throw life.signal.aborted ? new UserError(`NATS keeps failing: ${bus.trouble}`, fix) : error
  } finally {
    stopWatching()
    life.abort()
    await nats.close()
  }
}
