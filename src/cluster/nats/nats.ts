export interface StreamMessage {
  seq: number
  subject: string
  data: Buffer
  /** When NATS stored the message, on the wall clock. */
  time: number
  /** `expected` and `writeId` are the condition that the message was appended with. A bulk read omits them. */
  expected?: number
  writeId?: string
}

export interface StreamSettings {
  name: string
  subjects: string
  replicas: number
  /** Keeps only the last message of each subject. */
  lastOnly: boolean
  /** Stored with the stream: it was recreated when a single server grew into a cluster. */
  remade: boolean
}

export type StreamInfo = Pick<StreamSettings, 'replicas' | 'remade'>

export interface Condition {
  /** The sequence number of the subject's last message, or 0 for none. */
  expected: number
  /** Stored with the message, so that a writer that got no answer can recognise it. */
  writeId: string
}

export interface NatsHealth {
  /** The version of the server in use. */
  version: string
  /** `healthy` counts the replicas that are online and have caught up. */
  streams: { name: string; replicas: number; healthy: number }[]
}

/** An append's condition did not hold. */
export class WrongSequence extends Error {}

/** NATS will go on refusing until an operator changes something. */
export class Misconfigured extends Error {
  constructor(
    message: string,
    readonly remedy: string,
  ) {
    super(message)
  }
}

/** A stream cannot have several replicas, because JetStream runs on one server alone. */
export class NotClustered extends Misconfigured {}

export class LoginRefused extends Error {}

/**
 * The NATS operations that the cluster uses. Each request is one attempt, and may have taken effect even if it rejects.
 * `Bus` adds the retries.
 */
export interface Nats {
  /** The address of the server in use. */
  readonly server: string
  /** The server's limit on message size. While reconnecting, the last server's. */
  readonly maxPayload: number
  /** Plain NATS: the message arrives at most once. */
  publish(subject: string, data?: Buffer): void
  /** Returns the function that unsubscribes. */
  subscribe(subject: string, receive: (subject: string, data: Buffer) => void): () => void
  /** Resolves once the server has all that was published. */
  flush(): Promise<void>
  close(): Promise<void>

  /** Whether JetStream runs on several servers. */
  isClustered(): Promise<boolean>
  /** Undefined if the stream does not exist. */
  streamInfo(stream: string): Promise<StreamInfo | undefined>
  addStream(settings: StreamSettings): Promise<StreamInfo>
  /** Only for clustered NATS: a single server accepts any number, and then cannot load the stream when it restarts. */
  setReplicas(stream: string, replicas: number): Promise<StreamInfo>
  deleteStream(stream: string): Promise<void>
  /** For doctor. */
  health(streams: string[]): Promise<NatsHealth>
  /** Returns the message's sequence number. */
  append(subject: string, data: Buffer, condition?: Condition): Promise<number>
  last(stream: string, subject: string): Promise<StreamMessage | null>
  /** The first message at or after `seq`. */
  next(stream: string, subject: string, seq: number): Promise<StreamMessage | null>
  remove(stream: string, seq: number): Promise<void>
  /**
   * Reads a large stream from its start, in order and with no gap, many times faster than `scan`.
   * It stops at the first error, perhaps with nothing read, so a scan must continue from its last message.
   */
  bulkRead(stream: string, signal: AbortSignal): AsyncIterable<StreamMessage>
}
