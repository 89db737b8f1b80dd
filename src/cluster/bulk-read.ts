import { AckPolicy, type ConsumerInfo, type StoredMsg } from '@nats-io/jetstream'
import { nanos } from '@nats-io/transport-node'
import type { Bus, Stream } from './bus.js'

/** A scan reads this many in about the time that it takes to make a consumer. */
const FEW_MESSAGES = 500
/** NATS puts each consumer on a replica of its own choice. */
const PLACEMENTS = 20
const WINDOW_BYTES = 4 * 1024 * 1024
const STALL_MS = 2000

export type StreamMessage = Pick<StoredMsg, 'seq' | 'subject' | 'data'>

/**
 * The start of a large stream, in order and with no gap, many times quicker than `scan`.
 * It ends at the first trouble, perhaps with nothing read, so a scan has to go on from its last message.
 */
export async function* bulkRead(bus: Bus, stream: Stream, signal: AbortSignal): AsyncGenerator<StreamMessage> {
  const consumer = await consumerOnLeader(bus, bus.streamName(stream), signal).catch(() => undefined)
  if (consumer === undefined) return
  const messages = await bus.js.consumers.getConsumerFromInfo(consumer).consume({ max_bytes: WINDOW_BYTES })
  const stall = setTimeout(() => messages.stop(), STALL_MS)
  let delivered = 0
  try {
    for await (const { info, subject, data } of messages) {
      if (info.deliverySequence !== ++delivered || signal.aborted) return
      yield { seq: info.streamSequence, subject, data }
      if (info.pending === 0) return
      stall.refresh()
    }
  } catch {
    // The scan meets the same trouble, and waits it out.
  } finally {
    clearTimeout(stall)
    messages.stop()
    dismiss(bus, consumer)
  }
}

/** Another replica may be far behind, and still hold what was deleted long ago. */
async function consumerOnLeader(bus: Bus, stream: string, signal: AbortSignal): Promise<ConsumerInfo | undefined> {
  const { state, cluster } = await bus.manager.streams.info(stream)
  for (let tries = 0; tries < PLACEMENTS && state.messages > FEW_MESSAGES && !signal.aborted; tries++) {
    const consumer = await bus.manager.consumers.add(stream, {
      ack_policy: AckPolicy.None,
      mem_storage: true,
      num_replicas: 1,
      inactive_threshold: nanos(2 * STALL_MS),
    })
    if (cluster?.replicas === undefined || consumer.cluster?.leader === cluster.leader) return consumer
    dismiss(bus, consumer)
  }
  return undefined
}

/** If this fails, NATS removes it once it has been idle. */
function dismiss({ manager }: Bus, { stream_name, name }: ConsumerInfo): void {
  manager.consumers.delete(stream_name, name).catch(() => {})
}
