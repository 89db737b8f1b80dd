import { type Nats, NotClustered, type StreamInfo, type StreamSettings } from './nats.js'

const DEFAULT_REPLICAS = 3

/** How the cluster's streams are replicated. */
export interface StreamLayout {
  replicas: number
  /** JetStream runs on one server alone. */
  standalone: boolean
}

/**
 * Creates a stream if it is missing, and raises its replicas to the wanted number. One attempt.
 *
 * Give `remakeLock` if NATS was standalone at the last check. A server that ran alone still has the stream's old files
 * after it joins a NATS cluster, and uses them as its replica of a new stream with that name. That replica would never
 * match the others. So the stream is deleted, which removes the files, and created again. The nodes then fill it from
 * their copies. They do this in turn: one could delete what another has just made, and NATS 2.9 may never recover from that.
 */
export async function setUpStream(
  nats: Nats,
  settings: Pick<StreamSettings, 'name' | 'subjects' | 'lastOnly'>,
  configured: number | undefined,
  remakeLock?: (work: () => Promise<StreamInfo>) => Promise<StreamInfo>,
): Promise<StreamLayout> {
  const { name } = settings
  const wanted = configured ?? DEFAULT_REPLICAS
  const add = (replicas: number, remade = false): Promise<StreamInfo> =>
    nats.addStream({ ...settings, replicas, remade })
  const create = (remade: boolean): Promise<StreamInfo> =>
    add(wanted, remade).catch((error: unknown) => {
      if (!(error instanceof NotClustered) || configured !== undefined) throw error
      return add(1, remade)
    })
  const remake = async (): Promise<StreamInfo> => {
    const found = (await nats.streamInfo(name)) ?? (await create(false))
    if (found.replicas === 1 || found.remade) return found
    await nats.deleteStream(name)
    return create(true)
  }

  const existing = await nats.streamInfo(name)
  const mustRemake = remakeLock !== undefined && !existing?.remade && (await nats.isClustered())
  let info = mustRemake ? await remakeLock(remake) : (existing ?? (await create(false)))
  const standalone = info.replicas === 1 && !(await nats.isClustered())
  // With too few servers the stream keeps its replicas, and doctor reports that.
  if (!standalone && info.replicas < wanted) info = await nats.setReplicas(name, wanted).catch(() => info)
  return { replicas: info.replicas, standalone }
}
