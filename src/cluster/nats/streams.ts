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
 * `wasStandalone`: a server that ran alone still has the stream's old files after it joins a NATS cluster, and uses
 * them as its replica of a new stream with that name. That replica would never match the others. So the stream is
 * deleted, which removes the files, and created again. The nodes then fill it from their copies.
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

  let info = (await nats.streamInfo(name)) ?? (await create(false))
  if (wasStandalone && info.replicas > 1 && !info.remade) {
    await nats.deleteStream(name)
    info = await create(true)
  }
  const standalone = info.replicas === 1 && !(await nats.isClustered())
  // With too few servers the stream keeps its replicas, and doctor reports that.
  if (!standalone && info.replicas < wanted) info = await nats.setReplicas(name, wanted).catch(() => info)
  return { replicas: info.replicas, standalone }
}
