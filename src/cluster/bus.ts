import { createHash, randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { checkServerIdentity, type PeerCertificate } from 'node:tls'
import {
  JetStreamApiCodes,
  JetStreamApiError,
  type JetStreamClient,
  type JetStreamManager,
  jetstreamManager,
  type StoredMsg,
} from '@nats-io/jetstream'
import { connect, credsAuthenticator, headers, type NatsConnection } from '@nats-io/transport-node'
import type { ClusterConfig } from '../config/config.js'
import { readTextFile } from '../config/text-file.js'
import { messageOf } from '../text/user-error.js'

/** Each is a JetStream stream. All but `stores` keep only the last message of each subject. */
const STREAMS = ['members', 'claims', 'retained', 'stores'] as const
export type Stream = (typeof STREAMS)[number]

const REQUEST_MS = 2000
const RETRY_MS = 100
/** A stream that answers from the past so often has lost its last writes. */
const ANSWERS_FROM_THE_PAST = 50
const WRITE_HEADER = 'Hubctl-Write'
const MAX_PART_BYTES = 512 * 1024
/** Room in a NATS message for headers, ours included. */
const HEADER_BYTES = 512

/** Client ids and topics may hold anything, so they enter a subject only as a hash. */
export const tokenOf = (text: string): string => createHash('sha256').update(text).digest('base64url').slice(0, 27)

export const asBuffer = (data: Uint8Array): Buffer => Buffer.from(data.buffer, data.byteOffset, data.length)

/** The connection to NATS, and the few things that the cluster asks of JetStream. */
export class Bus {
  /** Why the last request failed, until one succeeds. */
  trouble: string | undefined = undefined
  readonly js: JetStreamClient
  private readonly name: string

  private constructor(
    private readonly config: ClusterConfig,
    readonly nats: NatsConnection,
    readonly manager: JetStreamManager,
  ) {
    this.js = manager.jetstream()
    this.name = config.name.replace(/[^A-Za-z0-9-]/g, (character) => `_${character.charCodeAt(0).toString(16)}`)
  }

  /** One attempt. Once it has succeeded, the connection mends itself. */
  static async connect(config: ClusterConfig, node: string): Promise<Bus> {
    const { certificate, credentials } = config
    const secure = certificate !== undefined || config.nats.some((url) => url.startsWith('tls:'))
    const files = { caFile: certificate?.ca, certFile: certificate?.cert, keyFile: certificate?.key }
    const tls = { ...files, checkServerIdentity: identityCheck(config.nats) }
    const nats = await connect({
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
    })
    return new Bus(config, nats, await jetstreamManager(nats, { checkAPI: false, timeout: REQUEST_MS }))
  }

  /** The most of our bytes that go in one NATS message. */
  get partBytes(): number {
    return Math.min(MAX_PART_BYTES, (this.nats.info?.max_payload ?? MAX_PART_BYTES) - HEADER_BYTES)
  }

  subject(...tokens: (string | number)[]): string {
    return ['hubctl', this.name, ...tokens].join('.')
  }

  streamName(stream: Stream): string {
    return `hubctl-${this.name}-${stream}`
  }

  /** Asks every node to read the stream again now. If this is lost, they do at their next heartbeat. */
  announceChange(stream: Stream): void {
    if (!this.nats.isClosed()) this.nats.publish(this.subject('changed', stream))
  }

  onChange(stream: Stream, signal: AbortSignal, callback: () => void): void {
    const subscription = this.nats.subscribe(this.subject('changed', stream), { callback })
    signal.addEventListener('abort', () => subscription.unsubscribe())
  }

  /** False if they were all there. */
  async createStreams(signal: AbortSignal): Promise<boolean> {
    let created = false
    const replicas = this.config.replicas ?? (this.nats.info?.cluster === undefined ? 1 : 3)
    for (const stream of STREAMS) {
      const name = this.streamName(stream)
      const limit = stream === 'stores' ? -1 : 1
      const config = {
        name,
        subjects: [this.subject(stream, '>')],
        num_replicas: replicas,
        max_msgs_per_subject: limit,
      }
      await this.retry(signal, () =>
        this.manager.streams.info(name).catch((error: unknown) => {
          if (codeOf(error) !== JetStreamApiCodes.StreamNotFound) throw error
          created = true
          return this.manager.streams.add(config)
        }),
      )
    }
    return created
  }

  /** Tries until it works. Rejects only once the signal is aborted. */
  async retry<Result>(signal: AbortSignal, attempt: () => Promise<Result>): Promise<Result> {
    for (;;) {
      signal.throwIfAborted()
      try {
        const result = await attempt()
        this.trouble = undefined
        return result
      } catch (error) {
        // The client gives this name to any request that no server answers for.
        this.trouble =
          (error as Error).name === 'JetStreamNotEnabled' ? 'JetStream is off, or has no leader' : messageOf(error)
        await sleep(RETRY_MS, undefined, { signal })
      }
    }
  }

  /** Returns the message's sequence number. It may be stored twice. Each try waits for `allowed`. */
  append(
    stream: Stream,
    key: string,
    data: Buffer,
    signal: AbortSignal,
    allowed?: () => Promise<void>,
  ): Promise<number> {
    return this.retry(signal, async () => {
      await allowed?.()
      return (await this.js.publish(this.subject(stream, key), data)).seq
    })
  }

  /**
   * Appends only if the key's last message has that sequence number, or for 0, if it has none.
   * Returns the new number, or nothing if the key is no longer at that one. A lost answer is never taken for either.
   */
  appendIf(
    stream: Stream,
    key: string,
    data: Buffer,
    expected: number,
    signal: AbortSignal,
  ): Promise<number | undefined> {
    const write = randomUUID()
    let fromThePast = 0
    return this.retry(signal, async () => {
      const options = { headers: headers(), expect: { lastSubjectSequence: expected } }
      options.headers.set(WRITE_HEADER, write)
      try {
        return (await this.js.publish(this.subject(stream, key), data, options)).seq
      } catch (error) {
        if (codeOf(error) !== JetStreamApiCodes.StreamWrongLastSequence) throw error
        const last = await this.last(stream, key, signal)
        // A new leader may refuse before it has caught up with its own log.
        if (last?.seq === expected) throw error
        if (last !== null && last.seq < expected && ++fromThePast < ANSWERS_FROM_THE_PAST) throw error
        return last?.header.get(WRITE_HEADER) === write ? last.seq : undefined
      }
    })
  }

  last(stream: Stream, key: string, signal: AbortSignal): Promise<StoredMsg | null> {
    const query = { last_by_subj: this.subject(stream, key) }
    return this.retry(signal, () => this.manager.streams.getMessage(this.streamName(stream), query))
  }

  /** The first message at or after that sequence number. */
  next(stream: Stream, key: string, seq: number, signal: AbortSignal): Promise<StoredMsg | null> {
    const query = { seq, next_by_subj: this.subject(stream, key) }
    return this.retry(signal, () => this.manager.streams.getMessage(this.streamName(stream), query))
  }

  /** Tidying, so it is tried once: the message may be gone already, and if it stays it does no harm. */
  async remove(stream: Stream, seq: number): Promise<void> {
    await this.manager.streams.deleteMessage(this.streamName(stream), seq, false).catch(() => {})
  }

  /** Removes the key's messages, or those before a sequence number. */
  async purge(stream: Stream, key: string, signal: AbortSignal, seq?: number): Promise<void> {
    const filter = this.subject(stream, key)
    await this.retry(signal, () => this.manager.streams.purge(this.streamName(stream), { filter, seq }))
  }
}

/** The client's parser takes only bare lines that each end in LF. */
function readCredentials(file: string): Buffer {
  return Buffer.from(`${readTextFile(file)}\n`.replace(/\s*\n\s*/g, '\n'))
}

/** The client has a server that was given by its address checked as `localhost`. Any of ours may be meant. */
function identityCheck(urls: string[]): (host: string, certificate: PeerCertificate) => Error | undefined {
  const ours = urls.map((url) => new URL(url).hostname.replace(/^\[|]$/g, ''))
  return (host, certificate) => {
    const faults = (host === 'localhost' ? ours : [host]).map((each) => checkServerIdentity(each, certificate))
    return faults.includes(undefined) ? undefined : faults[0]
  }
}

function codeOf(error: unknown): number | undefined {
  return error instanceof JetStreamApiError ? error.code : undefined
}
