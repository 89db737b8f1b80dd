import { checkServerIdentity, type PeerCertificate } from 'node:tls'
import {
  type ApiError,
  JetStreamApiCodes,
  JetStreamApiError,
  type JetStreamClient,
  type StreamInfo as JetStreamInfo,
  type JetStreamManager,
  type JetStreamPublishOptions,
  jetstreamManager,
  type MsgRequest,
} from '@nats-io/jetstream'
import {
  connect,
  credsAuthenticator,
  headers,
  type NatsConnection,
  type ServerInfo,
  TimeoutError,
} from '@nats-io/transport-node'
import type { ClusterConfig } from '../../config/config.js'
import { readTextFile } from '../../config/formats/text-file.js'
import { tokenOf } from './bus.js'
import {
  type Condition,
  type Nats,
  type NatsHealth,
  type StreamInfo,
  type StreamMessage,
  type StreamSettings,
  WrongSequence,
} from './nats.js'
import { bulkRead } from './nats-bulk-read.js'
import { codeOf, translate } from './nats-errors.js'

const REQUEST_MS = 2000
/** Under load a follower is often one write behind, so it is unhealthy only if it is also silent for this long. */
const LAGGING_NS = 2e9
const WRITE_HEADER = 'Hubctl-Write'
const EXPECTED_HEADER = 'Nats-Expected-Last-Subject-Sequence'
/** The first NATS version whose replicated streams check a write's condition as they store it. */
const ATOMIC_VERSION = '2.9.21'
const DEFAULT_MAX_PAYLOAD = 1024 * 1024
const CLUSTER_REQUIRED = 10_010
/** No cluster's stream has this name. */
const NO_STREAM = 'hubctl-none'
const REMADE = 'Made again when NATS grew from one server to a cluster'

const asBuffer = (data: Uint8Array): Buffer => Buffer.from(data.buffer, data.byteOffset, data.length)

/** Real NATS servers, through nats.js. */
export class NatsClient implements Nats {
  private readonly js: JetStreamClient
  private lastInfo: ServerInfo | undefined

  private constructor(
    private readonly connection: NatsConnection,
    private readonly manager: JetStreamManager,
  ) {
    this.js = manager.jetstream()
    this.lastInfo = connection.info
  }

  static async connect(config: ClusterConfig, node: string): Promise<NatsClient> {
    const { certificate, credentials } = config
    const secure = certificate !== undefined || config.nats.some((url) => url.startsWith('tls:'))
    const files = { caFile: certificate?.ca, certFile: certificate?.cert, keyFile: certificate?.key }
    const tls = { ...files, checkServerIdentity: identityCheck(config.nats) }
    const options = {
      servers: config.nats,
      name: `hubctl ${node}`,
      user: config.username,
      pass: config.password,
      token: config.token,
      authenticator: credentials === undefined ? undefined : credsAuthenticator(readCredentials(credentials)),
      tls: secure ? tls : undefined,
      timeout: REQUEST_MS,
      pingInterval: 1000,
      maxReconnectAttempts: -1,
      reconnectTimeWait: 250,
      ignoreAuthErrorAbort: true,
      noAsyncTraces: true,
    }
    const connection = await connect(options)
      .catch((error: unknown) => {
        // A server with handshake_first sends no greeting until TLS is up.
        if (!secure || !(error instanceof TimeoutError)) throw error
        return connect({ ...options, tls: { ...tls, handshakeFirst: true } })
      })
      .catch(translate)
    return new NatsClient(connection, await jetstreamManager(connection, { checkAPI: false, timeout: REQUEST_MS }))
  }

  get server(): string {
    return this.connection.getServer()
  }

  get maxPayload(): number {
    return this.info?.max_payload ?? DEFAULT_MAX_PAYLOAD
  }

  /** nats.js forgets the server's `info` while it reconnects. */
  private get info(): ServerInfo | undefined {
    this.lastInfo = this.connection.info ?? this.lastInfo
    return this.lastInfo
  }

  /** Drops a message that was sized for another server's larger limit, as if lost in transit. nats.js would throw. */
  publish(subject: string, data?: Buffer): void {
    if (!this.connection.isClosed() && (data?.length ?? 0) <= this.maxPayload) this.connection.publish(subject, data)
  }

  subscribe(subject: string, receive: (subject: string, data: Buffer) => void): () => void {
    const subscription = this.connection.subscribe(subject, {
      callback: (error, message) => {
        if (error === null) receive(message.subject, asBuffer(message.data))
      },
    })
    return () => subscription.unsubscribe()
  }

  flush(): Promise<void> {
    return this.connection.flush()
  }

  close(): Promise<void> {
    return this.connection.close()
  }

  /**
   * Asks the leader of a stream that does not exist to step down, which changes nothing, and tells by the refusal.
   * The server's own `info` cannot tell, because a single leaf node also names a cluster.
   */
  async isClustered(): Promise<boolean> {
    const reply = await this.connection
      .request(`$JS.API.STREAM.LEADER.STEPDOWN.${NO_STREAM}`, undefined, { timeout: REQUEST_MS })
      .catch(translate)
    const { error } = reply.json<{ error: ApiError }>()
    if (error.err_code === CLUSTER_REQUIRED) return false
    return error.err_code === JetStreamApiCodes.StreamNotFound || translate(new JetStreamApiError(error))
  }

  streamInfo(stream: string): Promise<StreamInfo | undefined> {
    return this.manager.streams
      .info(stream)
      .then(infoOf, (error: unknown) =>
        codeOf(error) === JetStreamApiCodes.StreamNotFound ? undefined : translate(error),
      )
  }

  addStream({ name, subjects, replicas, lastOnly, remade }: StreamSettings): Promise<StreamInfo> {
    const config = { name, subjects: [subjects], num_replicas: replicas, max_msgs_per_subject: lastOnly ? 1 : -1 }
    return this.manager.streams.add({ ...config, description: remade ? REMADE : undefined }).then(infoOf, translate)
  }

  setReplicas(stream: string, replicas: number): Promise<StreamInfo> {
    return this.manager.streams.update(stream, { num_replicas: replicas }).then(infoOf, translate)
  }

  async deleteStream(stream: string): Promise<void> {
    await this.manager.streams.delete(stream).catch(translate)
  }

  async health(names: string[]): Promise<NatsHealth> {
    const infos = await Promise.all(names.map((name) => this.manager.streams.info(name))).catch(translate)
    const streams = infos.map(({ config, cluster }) => {
      // The list leaves out the leader, which has answered.
      const followers =
        cluster?.replicas?.filter(({ offline, current, active }) => !offline && (current || active < LAGGING_NS)) ?? []
      return { name: config.name, replicas: config.num_replicas, healthy: 1 + followers.length }
    })
    return { version: this.info?.version ?? 'unknown', streams }
  }

  async append(subject: string, data: Buffer, condition?: Condition): Promise<number> {
    for (let usedIds = 0; ; usedIds++) {
      const options = condition && this.conditionalOptions(subject, condition, usedIds)
      const { seq, duplicate } = await this.js.publish(subject, data, options).catch(translate)
      if (!duplicate) return seq
      // A rival's write comes after the expected one. An earlier message has this id only if a crash has renumbered it.
      if (seq > (condition?.expected ?? 0)) throw new WrongSequence('another write expected the same sequence number')
    }
  }

  last(stream: string, subject: string): Promise<StreamMessage | null> {
    return this.get(stream, { last_by_subj: subject })
  }

  next(stream: string, subject: string, seq: number): Promise<StreamMessage | null> {
    const query = { seq, next_by_subj: subject }
    return this.get(stream, query)
  }

  async remove(stream: string, seq: number): Promise<void> {
    await this.manager.streams.deleteMessage(stream, seq, false).catch(translate)
  }

  async *bulkRead(stream: string, signal: AbortSignal): AsyncIterable<StreamMessage> {
    for await (const { info, subject, data } of bulkRead(this.manager, stream, signal))
      yield { seq: info.streamSequence, subject, data: asBuffer(data), time: Math.floor(info.timestampNanos / 1e6) }
  }

  /**
   * An older server checks any condition but 0 only before it replicates the write, so all writes in flight can pass.
   * It does check for a duplicate message id as it stores each, so the condition serves as the id. NATS 2.10 must
   * not get one: it reserves the id first, and goes on refusing it if that write is lost.
   */
  private conditionalOptions(
    subject: string,
    { expected, writeId }: Condition,
    usedIds: number,
  ): Partial<JetStreamPublishOptions> {
    const version = this.info?.version ?? ATOMIC_VERSION
    const isAtomic = expected === 0 || version.localeCompare(ATOMIC_VERSION, 'en', { numeric: true }) >= 0
    const own = headers()
    own.set(WRITE_HEADER, writeId)
    // Without the subject, ids could collide on a replica whose numbering a crash has shifted.
    const msgID = isAtomic ? undefined : `${tokenOf(subject)}.${expected}${'+'.repeat(usedIds)}`
    return { headers: own, expect: { lastSubjectSequence: expected }, msgID }
  }

  private async get(stream: string, query: MsgRequest): Promise<StreamMessage | null> {
    const found = await this.manager.streams.getMessage(stream, query).catch(translate)
    if (found === null) return null
    return {
      seq: found.seq,
      subject: found.subject,
      data: asBuffer(found.data),
      time: found.time.getTime(),
      expected: found.header.has(EXPECTED_HEADER) ? Number(found.header.get(EXPECTED_HEADER)) : undefined,
      writeId: found.header.get(WRITE_HEADER),
    }
  }
}

function infoOf({ config }: JetStreamInfo): StreamInfo {
  return { replicas: config.num_replicas, remade: config.description === REMADE }
}

/** The parser of nats.js accepts only unindented lines that each end in LF. */
function readCredentials(file: string): Buffer {
  return Buffer.from(`${readTextFile(file)}\n`.replace(/\s*\n\s*/g, '\n'))
}

/** nats.js checks a server that was given by IP address as `localhost`, so accept any of the configured hosts then. */
function identityCheck(urls: string[]): (host: string, certificate: PeerCertificate) => Error | undefined {
  const ours = urls.map((url) => new URL(url).hostname.replace(/^\[|]$/g, ''))
  return (host, certificate) => {
    const faults = (host === 'localhost' ? ours : [host]).map((each) => checkServerIdentity(each, certificate))
    return faults.includes(undefined) ? undefined : faults[0]
  }
}
