import { MAX_PACKET_BYTES } from '../mqtt/packet.js'
import { UserError } from '../text/user-error.js'
import { chunksOf, linesOf, nameOfFile } from './json-lines.js'

const BYTE_ORDER_MARK = Buffer.from('\ufeff')
const CARRIAGE_RETURN = 0x0d

/** The file's bytes, untouched. */
export async function wholePayload(file: string, retain: boolean): Promise<Buffer> {
  const chunks: Buffer[] = []
  let size = 0
  for await (const chunk of chunksOf(file)) {
    size += chunk.length
    if (size > MAX_PACKET_BYTES) throw new UserError(`${nameOfFile(file)} is larger than any MQTT message (256 MiB)`)
    chunks.push(chunk)
  }
  // Empty input often means that the previous command in a pipe failed.
  if (size === 0 && retain) {
    throw new UserError(
      `${nameOfFile(file)} is empty, which would delete the retained message`,
      "If you mean that, give '' as the payload.",
    )
  }
  return Buffer.concat(chunks)
}

/** Yields each non-empty line as it arrives. */
export async function* linePayloads(file: string): AsyncGenerator<{ payload: Buffer; label: string }> {
  let number = 0
  for await (const line of linesOf(file)) {
    const marked = ++number === 1 && line.subarray(0, BYTE_ORDER_MARK.length).equals(BYTE_ORDER_MARK)
    const payload = line.subarray(marked ? BYTE_ORDER_MARK.length : 0, line.at(-1) === CARRIAGE_RETURN ? -1 : undefined)
    if (payload.length > 0) yield { payload, label: `line ${number}` }
  }
}
