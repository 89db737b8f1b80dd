import { type Nats, NotClustered, StreamExists, type StreamInfo, type StreamSettings } from './nats.js'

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
  // Only a refusal of several replicas shows that JetStream is standalone: a single leaf node also names a cluster.
  const isStandalone = (): Promise<boolean> =>
    add(DEFAULT_REPLICAS, wasStandalone).then(
      () => false,
      (error: unknown) => {
        if (error instanceof NotClustered || error instanceof StreamExists) return error instanceof NotClustered
        throw error
      },
    )

  const existing = await nats.streamInfo(name)
  let info = existing ?? (await create(false))
  // `isStandalone` waits for the next call: NATS 2.10 would take it for a repeat of this request, and the stream would
  // then claim three replicas and have one for good.
  if (existing === undefined && configured === 1) return { replicas: info.replicas, standalone: wasStandalone }
  if (wasStandalone && info.replicas > 1 && !info.remade) {
    await nats.deleteStream(name)
    info = await create(true)
  }
  const standalone = info.replicas === 1 && (await isStandalone())
  // With too few servers the stream keeps its replicas, and doctor reports that.
  if (!standalone && info.replicas < wanted) info = await nats.setReplicas(name, wanted).catch(() => info)
  return { replicas: info.replicas, standalone }
}
