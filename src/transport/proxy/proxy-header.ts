// Reads the header of HAProxy's PROXY protocol, versions 1 and 2.
import { isIP, SocketAddress } from 'node:net'
import { plainAddress } from '../../auth/addresses.js'

const V1_SIGNATURE = Buffer.from('PROXY ')
const V1_MAX_BYTES = 107
const V1_LINE = /^PROXY TCP([46]) (\S+) \S+ (\d{1,5}) \d{1,5}$/
const V2_SIGNATURE = Buffer.from('\r\n\r\n\0\r\nQUIT\n')
// Offsets in a version 2 header.
const COMMAND = 12
const FAMILY = 13
const LENGTH = 14
const ADDRESSES = 16
/** The proxy's own connection, such as a health check. */
const LOCAL_COMMAND = 0x20
const PROXY_COMMAND = 0x21
/** The size of an address, for TCP over IPv4 and IPv6. */
const ADDRESS_BYTES: Record<number, number> = { 17: 4, 33: 16 }

export interface ClientAddress {
  address: string
  port: number
}

export interface ProxyHeader {
  length: number
  /** Unset if the proxy names no client. */
  client?: ClientAddress
}

/** `needed` is the least that the header can take. */
export type HeaderResult = ProxyHeader | { needed: number } | 'absent' | 'malformed'

/** The address as a socket would report it, so that one client has one spelling. */
export function canonicalAddress(text: string): string | undefined {
  const version = isIP(text)
  if (version !== 6) return version === 4 ? text : undefined
  return plainAddress(new SocketAddress({ address: text.split('%')[0], family: 'ipv6' }).address)
}

const mayStartWith = (bytes: Buffer, signature: Buffer): boolean =>
  bytes.subarray(0, signature.length).equals(signature.subarray(0, bytes.length))

/** `bytes` are all that the connection has sent so far. */
export function readProxyHeader(bytes: Buffer): HeaderResult {
  if (mayStartWith(bytes, V1_SIGNATURE)) return readVersion1(bytes)
  return mayStartWith(bytes, V2_SIGNATURE) ? readVersion2(bytes) : 'absent'
}

function readVersion1(bytes: Buffer): HeaderResult {
  const end = bytes.subarray(0, V1_MAX_BYTES).indexOf('\r\n')
  if (end < 0) return bytes.length < V1_MAX_BYTES ? { needed: bytes.length + 1 } : 'malformed'
  const line = bytes.toString('latin1', 0, end)
  const length = end + 2
  if (/^PROXY UNKNOWN( |$)/.test(line)) return { length }
  const [, version, source = '', port] = V1_LINE.exec(line) ?? []
  const address = canonicalAddress(source)
  if (address === undefined || isIP(source) !== Number(version) || Number(port) > 0xffff) return 'malformed'
  return { length, client: { address, port: Number(port) } }
}

function readVersion2(bytes: Buffer): HeaderResult {
  if (bytes.length < ADDRESSES) return { needed: ADDRESSES }
  const command = bytes[COMMAND]
  if (command !== LOCAL_COMMAND && command !== PROXY_COMMAND) return 'malformed'
  const length = ADDRESSES + bytes.readUInt16BE(LENGTH)
  if (bytes.length < length) return { needed: length }
  const size = ADDRESS_BYTES[bytes[FAMILY]]
  if (command === LOCAL_COMMAND || size === undefined) return { length }
  // The source and destination addresses, then their ports. What follows those is skipped.
  const ports = ADDRESSES + 2 * size
  if (ports + 4 > length) return 'malformed'
  const source = bytes.subarray(ADDRESSES, ADDRESSES + size)
  const text = size === 4 ? source.join('.') : source.toString('hex').replace(/.{4}(?!$)/g, '$&:')
  return { length, client: { address: canonicalAddress(text) as string, port: bytes.readUInt16BE(ports) } }
}
