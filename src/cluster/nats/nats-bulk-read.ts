import { AckPolicy, type ConsumerInfo, type JetStreamManager, type JsMsg } from '@nats-io/jetstream'
import { nanos } from '@nats-io/transport-node'

/** A scan reads this many messages in about the time that it takes to create a consumer. */
const MIN_BULK_MESSAGES = 500
/** NATS chooses a consumer's replica, so it can take several attempts to get one on the leader. */
const MAX_PLACEMENT_ATTEMPTS = 20
/**
 * At most 32 MiB. A window in bytes would stall: NATS 2.9 does not hand back the bytes that a pull has left over, so
 * nats.js asks only for as many as it has just read, and a large message never fits.
 */
const WINDOW_MESSAGES = 64
const STALL_MS = 2000

/** Reads a stream through a consumer, for `Nats.bulkRead`. */
export async function* bulkRead(manager: JetStreamManager, stream: string, signal: AbortSignal): AsyncGenerator<JsMsg> {
  const consumer = await consumerOnLeader(manager, stream, signal).catch(() => undefined)
  if (consumer === undefined) return
  const messages = await manager
    .jetstream()
    .consumers.getConsumerFromInfo(consumer)
    .consume({ max_messages: WINDOW_MESSAGES })
  const stall = setTimeout(() => messages.stop(), STALL_MS)
  let delivered = 0
  try {
    for await (const message of messages) {
      const { info } = message
      if (info.deliverySequence !== ++delivered || signal.aborted) return
      yield message
      if (info.pending === 0) return
      stall.refresh()
    }
  } catch {
    // The caller continues with a scan, which retries until NATS recovers.
  } finally {
    clearTimeout(stall)
    messages.stop()
    deleteConsumer(manager, consumer)
  }
}

/** Only the leader will do: another replica may be far behind, and still hold deleted messages. */
async function consumerOnLeader(
  manager: JetStreamManager,
  stream: string,
  signal: AbortSignal,
): Promise<ConsumerInfo | undefined> {
  const { state, cluster } = await manager.streams.info(stream)
  for (
    let tries = 0;
    tries < MAX_PLACEMENT_ATTEMPTS && state.messages > MIN_BULK_MESSAGES && !signal.aborted;
    tries++
  ) {
    const consumer = await manager.consumers.add(stream, {
      ack_policy: AckPolicy.None,
      mem_storage: true,
      num_replicas: 1,
      inactive_threshold: nanos(2 * STALL_MS),
    })
    if (cluster?.replicas === undefined || consumer.cluster?.leader === cluster.leader) return consumer
    deleteConsumer(manager, consumer)
  }
  return undefined
}

/** If this fails, NATS removes the consumer once it has been idle. */
function deleteConsumer(manager: JetStreamManager, { stream_name, name }: ConsumerInfo): void {
  manager.consumers.delete(stream_name, name).catch(() => {})
}
