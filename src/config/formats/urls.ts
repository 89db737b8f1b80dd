import { isIPv4, isIPv6 } from 'node:net'
import { UserError } from '../../text/user-error.js'
import type { ListenerConfig } from '../config.js'

const TRANSPORTS = new Map<string, ListenerConfig['transport']>([
  ['tcp', 'tcp'],
  ['mqtt', 'tcp'],
  ['ssl', 'tls'],
  ['tls', 'tls'],
  ['mqtts', 'tls'],
  ['ws', 'ws'],
  ['wss', 'wss'],
])
const DEFAULT_PORTS: Record<string, number> = { tcp: 1883, tls: 8883, ws: 80, wss: 443, http: 80, https: 443 }
/** The limit on macOS. Linux allows four more. */
const MAX_SOCKET_PATH_BYTES = 103
// The URL class refuses an empty host, and hides a port that is the scheme's default.
const URL_PARTS = /^([a-z]+):\/\/(?:\[([^\]]+)\]|([\w.-]*))(?::(\d+))?(?:[/?].*)?$/i

export interface Endpoint {
  url: string
  scheme: string
  host: string
  port: number
  loopback: boolean
}

/** No message quotes the URL, which may hold a password. */
export function parseEndpoint(text: string, schemes: string[]): Endpoint {
  const url = text.trim()
  const example = `Write it as ${schemes[0]}://HOST:PORT, with an IPv6 address in [brackets].`
  if (/^[^?]*@/.test(url)) throw new UserError('a URL may not hold credentials', 'Use the username and password keys.')
  const [, written, ipv6, name, digits] = URL_PARTS.exec(url) ?? []
  if (written === undefined) throw new UserError('is not a URL', example)
  const scheme = written.toLowerCase()
  if (!schemes.includes(scheme)) throw new UserError(`${scheme}:// is not supported`, `Use ${schemes.join(', ')}.`)
  const host = (ipv6 ?? name).toLowerCase()
  if (ipv6 ? !isIPv6(host) : /^[\d.]+$/.test(host) && !isIPv4(host)) {
    throw new UserError(`${host} is not an IP address`, example)
  }
  const port = digits === undefined ? (DEFAULT_PORTS[TRANSPORTS.get(scheme) ?? scheme] ?? 0) : Number(digits)
  if (port > 65_535) throw new UserError(`port ${digits} is out of range`, 'Use a port up to 65535.')
  const loopback = host === 'localhost' || /^[0:]+:0*1$/.test(host) || (isIPv4(host) && host.startsWith('127.'))
  return { url, scheme, host, port, loopback }
}

export function parseListener(text: string): ListenerConfig {
  const { scheme, ...endpoint } = parseEndpoint(text, [...TRANSPORTS.keys()])
  return { ...endpoint, transport: TRANSPORTS.get(scheme) as ListenerConfig['transport'] }
}

/** Where the broker can listen: a port, or a Unix socket. */
export function parseListenUrl(text: string): ListenerConfig {
  if (!/^\s*unix:/i.test(text)) return parseListener(text)
  const path = /^unix:\/\/(\/.+)$/i.exec(text.trim())?.[1]
  if (path === undefined) throw new UserError('is not the URL of a socket', 'Write it as unix:///run/hubctl.sock.')
  if (Buffer.byteLength(path) > MAX_SOCKET_PATH_BYTES)
    throw new UserError(`the path is longer than ${MAX_SOCKET_PATH_BYTES} bytes`, 'Choose a shorter one.')
  return { url: `unix://${path}`, transport: 'tcp', host: '', port: 0, loopback: true, path }
}

/** A query may hold a token. */
export const withoutQuery = (url: string): string => url.replace(/\?.*/s, '')

export const isEncrypted = ({ transport }: ListenerConfig): boolean => transport === 'tls' || transport === 'wss'

/** Returns the origin in the form that a browser sends. */
export function parseOrigin(text: string): string {
  if (text === '*') return text
  const url = URL.canParse(text) ? new URL(text) : undefined
  if (!url?.host || url.host.includes('*') || url.pathname.length > 1) {
    throw new UserError('is not an origin', "Give the page's scheme, host and port alone, as in https://example.org.")
  }
  return `${url.protocol}//${url.host}`
}
