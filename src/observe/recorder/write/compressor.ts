import { promisify } from 'node:util'
import { constants, deflateRaw } from 'node:zlib'

const WINDOW_BYTES = 32 * 1024

const deflate = promisify(deflateRaw)

/** Makes the parts of one deflate stream on Node's thread pool. In between, it holds only the stream's last bytes. */
export class Compressor {
  private readonly window = Buffer.allocUnsafeSlow(WINDOW_BYTES)
  private windowBytes = 0
  private ratio = 1 / 4

  async next(bytes: Buffer): Promise<Buffer> {
    if (bytes.length === 0) return bytes
    const dictionary = this.windowBytes === 0 ? undefined : this.window.subarray(0, this.windowBytes)
    // Room for all of the output, as far as it can be foreseen, saves trips through a busy event loop.
    const chunkSize = Math.ceil(1.25 * this.ratio * bytes.length) + 1024
    const part = await deflate(bytes, { level: 1, finishFlush: constants.Z_SYNC_FLUSH, dictionary, chunkSize })
    this.ratio = Math.min(1, part.length / bytes.length)
    this.remember(bytes.subarray(-WINDOW_BYTES))
    return part
  }

  private remember(bytes: Buffer): void {
    const kept = Math.min(this.windowBytes, WINDOW_BYTES - bytes.length)
    this.window.copyWithin(0, this.windowBytes - kept, this.windowBytes)
    this.windowBytes = kept + bytes.copy(this.window, kept)
  }
}
