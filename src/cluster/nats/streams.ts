import { type Nats, NotClustered, StreamExists, type StreamInfo, type StreamSettings } from './nats.js'

const DEFAULT_REPLICAS = 3

/** What the cluster's streams were found to be. */
export interface StreamLayout {
  replicas: number
  /** JetStream runs on one server alone. */
  standalone: boolean
}

/**
 * Makes a stream if it is missing, and gives it the replicas that it should have. One attempt.
 *
 * `wasStandalone`: a server that ran alone still has the stream's old files after it has joined a NATS cluster, and
 * takes them for its replica of a new stream with that name. That replica differs from the others for ever. So the
 * stream is deleted, which removes the files, and is made once more; the nodes then fill it from their copies.
 */
export async function setUpStream(
  nats: Nats,
  settings: Pick<StreamSettings, 'name' | 'subjects' | 'lastOnly'>,
  configured: number | undefined,
  wasStandalone: boolean,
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
  // Only JetStream's refusal says whether it is clustered: a single server that is a leaf node names a cluster too.
  const isStandalone = (): Promise<boolean> =>
    add(DEFAULT_REPLICAS, wasStandalone).then(
      () => false,
      (error: unknown) => {
        if (error instanceof NotClustered || error instanceof StreamExists) return error instanceof NotClustered
        throw error
      },
    )

  let info = (await nats.streamInfo(name)) ?? (await create(false))
  if (wasStandalone && info.replicas > 1 && !info.remade) {
    await nats.deleteStream(name)
    info = await create(true)
  }
  const standalone = info.replicas === 1 && (await isStandalone())
  // With too few servers it goes on as it is, which doctor reports.
  if (!standalone && info.replicas < wanted) info = await nats.setReplicas(name, wanted).catch(() => info)
  return { replicas: info.replicas, standalone }
}
