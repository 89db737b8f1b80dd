import type { Socket } from 'node:net'
import type { WebSocket } from 'ws'
import type { Peer } from '../../auth/access.js'
import { NO_BYTES } from '../../mqtt/bytes.js'
import { BaseWire, keep } from '../base-wire.js'
import type { Connections } from '../connections.js'
import { codeOf } from '../fault.js'

/**
 * `ws` buffers a message until it is complete. This limits the buffering before the broker's first write, and once
 * closing.
 */
export const MAX_BYTES_UNANSWERED = 512 * 1024
const CONTROL_HEADER_BYTES = 6
const CLOSE_CODE = { normal: 1000, unsupportedData: 1003 }

/** The payloads of binary messages, as one byte stream [MQTT-6.0.0-2]. */
export class WebSocketWire extends BaseWire {
  /** The bytes of the incomplete message, not counting any that came in the read that completed the previous one. */
  assembling = 0
  private readonly onWritten = this.afterWrite.bind(this)
  private answered = false
  private bytesUnanswered = 0
  private messages = 0
  private messagesAtLastRead = 0
  /** Whether the current read has completed a message. */
  private completed = false

  constructor(
    private readonly webSocket: WebSocket,
    private readonly socket: Socket,
    peer: Peer,
    connections: Connections,
  ) {
    super(peer, connections)
    this.watchSocket(socket)
    webSocket.on('message', (bytes: Buffer, isBinary) => this.onMessage(bytes, isBinary))
    webSocket.on('ping', (bytes) => {
      this.noteControlFrame(bytes)
      if (webSocket.readyState === webSocket.OPEN) webSocket.pong(bytes, false, this.onWritten)
    })
    webSocket.on('pong', (bytes) => this.noteControlFrame(bytes))
    webSocket.on('error', (error) => this.fail(explainFrameError(error)))
    // This listener runs after `ws` has processed the same bytes.
    socket.on('data', (bytes) => this.afterRead(bytes.length))
  }

  get buffered(): number {
    return this.socket.writableLength
  }

  private get held(): boolean {
    return !this.answered && this.bytesUnanswered > MAX_BYTES_UNANSWERED
  }

  write(bytes: Buffer, start: number, end: number, lasting: boolean): void {
    if (this.closing || this.webSocket.readyState !== this.webSocket.OPEN) return
    this.webSocket.send(keep(bytes, start, end, lasting), this.onWritten)
    if (this.answered) return
    this.answered = true
    this.setReading(!this.paused)
  }

  protected setReading(reading: boolean): void {
    if (reading && !this.held) this.webSocket.resume()
    else this.webSocket.pause()
  }

  protected finish(): void {
    this.webSocket.close(CLOSE_CODE.normal)
    // A closing connection is outside the memory budget, so a large incomplete message is not kept until the client
    // closes.
    if (this.assembling > MAX_BYTES_UNANSWERED) this.socket.end(() => this.abort('closed by the broker'))
    else this.socket.end()
  }

  protected destroy(): void {
    this.webSocket.terminate()
  }

  private onMessage(bytes: Buffer, isBinary: boolean): void {
    this.assembling = 0
    this.completed = true
    if (!isBinary) {
      this.webSocket.close(CLOSE_CODE.unsupportedData)
      this.fail('the client sent a WebSocket text frame, but MQTT needs binary ones')
    } else if (bytes.length > 0) {
      this.messages++
      this.receive(bytes, bytes.length)
    }
  }

  private noteControlFrame(bytes: Buffer): void {
    this.assembling -= CONTROL_HEADER_BYTES + bytes.length
  }

  /** Keeps reading until the client closes, but stops passing the input to `ws`. */
  private discardInput(): void {
    this.socket.removeAllListeners('data').on('data', ({ length }) => {
      this.receive(NO_BYTES, 0)
      this.countRead(length)
    })
  }

  private afterRead(length: number): void {
    this.assembling = this.completed ? 0 : Math.max(0, this.assembling + length)
    // Part of a large frame on a slow link also counts as activity for the keepalive.
    if (this.messages === this.messagesAtLastRead) this.receive(NO_BYTES, 0)
    this.messagesAtLastRead = this.messages
    this.completed = false
    if (this.closing && this.assembling > MAX_BYTES_UNANSWERED) return this.discardInput()
    this.countRead(length)
    if (this.answered) return
    this.bytesUnanswered += length
    if (!this.held) return
    // A client may send more without waiting for CONNACK, so after its first message reading pauses instead of failing.
    if (this.messages > 0) this.setReading(false)
    else this.abort(`the first WebSocket message is over ${MAX_BYTES_UNANSWERED / 1024} KiB`)
  }
}

function explainFrameError(error: Error): string {
  if (/^WS_ERR_UNSUPPORTED_.*_LENGTH$/.test(codeOf(error))) {
    return 'the client sent a WebSocket message far larger than message.length.max'
  }
  return `the client broke the WebSocket protocol: ${error.message}`
}
