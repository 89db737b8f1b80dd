export interface StreamMessage {
  seq: number
  subject: string
  data: Buffer
  /** When NATS took it, on the wall clock. */
  time: number
  /** These two are of the condition that it was appended with. A bulk read leaves them out. */
  expected?: number
  writeId?: string
}

export interface StreamSettings {
  name: string
  subjects: string
  replicas: number
  /** Keeps only the last message of each subject. */
  lastOnly: boolean
  /** A mark that is kept with the stream: it was made again when a single server grew into a cluster. */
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
  /** Of the server in use. */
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

/** There is a stream with that name, and other settings. */
export class StreamExists extends Error {}

export class LoginRefused extends Error {}

/**
 * All that the cluster asks of NATS. Each request is one attempt, and one that rejects may have taken effect all the same.
 * `Bus` adds the retries.
 */
export interface Nats {
  /** The address of the server in use. */
  readonly server: string
  /** The server's limit on a message, or while reconnecting, the last server's. */
  readonly maxPayload: number
  /** Plain NATS: it arrives at most once. */
  publish(subject: string, data?: Buffer): void
  /** Returns the function that unsubscribes. */
  subscribe(subject: string, receive: (subject: string, data: Buffer) => void): () => void
  /** Resolves once the server has all that was published. */
  flush(): Promise<void>
  close(): Promise<void>

  /** Nothing, if there is no such stream. */
  streamInfo(stream: string): Promise<StreamInfo | undefined>
  addStream(settings: StreamSettings): Promise<StreamInfo>
  /** A single server takes any number, and then cannot load the stream when it restarts. */
  setReplicas(stream: string, replicas: number): Promise<StreamInfo>
  deleteStream(stream: string): Promise<void>
  /** For doctor. */
  health(streams: string[]): Promise<NatsHealth>
  /** Returns the message's sequence number. */
  append(subject: string, data: Buffer, condition?: Condition): Promise<number>
  last(stream: string, subject: string): Promise<StreamMessage | null>
  /** The first message at or after that sequence number. */
  next(stream: string, subject: string, seq: number): Promise<StreamMessage | null>
  remove(stream: string, seq: number): Promise<void>
  /**
   * The start of a large stream, in order and with no gap, many times quicker than `scan`.
   * It ends at the first trouble, perhaps with nothing read, so a scan has to go on from its last message.
   */
  bulkRead(stream: string, signal: AbortSignal): AsyncIterable<StreamMessage>
}
