import { isIP, isIPv6 } from 'node:net'
import { networkInterfaces } from 'node:os'
import { parseListenUrl } from '../formats/urls.js'
import { type Place, unreadable } from './lines.js'
import { type Options, pathOf, withoutQuotes } from './options.js'

/** Where one of Mosquitto's listeners is. */
export interface Address {
  at: Place
  /** The URLs that cover it, of which there is always one. */
  urls: string[]
  /** Why they would let more clients in than it did, if they would. */
  obstacle?: string
  /** Whether the config names no listener, so that Mosquitto serves loopback. */
  implied: boolean
}

/** Link-local addresses are left out, because a URL cannot name their interface. */
const addressesOf = (name: string): string[] =>
  (networkInterfaces()[name] ?? []).filter(({ scopeid }) => !scopeid).map(({ address }) => address)

/** Mosquitto binds both families for `localhost`, where Node would bind one. */
function loopbackAddresses(): string[] {
  const all = Object.keys(networkInterfaces()).flatMap(addressesOf)
  return all.includes('::1') ? ['127.0.0.1', '::1'] : ['127.0.0.1']
}

export function addressOf(options: Options, secure: boolean, file: string): Address {
  const written = options.get('listener', 'port', 'bind_address')
  const at = written ?? { file }
  const [port = options.word('port') ?? '1883', named = options.word('bind_address')] =
    options.get('listener')?.value.replace(/\s#.*/, '').split(/\s+/) ?? []
  const webSocket = options.word('protocol') === 'websockets'
  if (written && port === '0' && named !== undefined) {
    const obstacle = webSocket || secure ? 'a Unix socket takes only plain MQTT here' : undefined
    return { at, urls: [checked(`unix://${pathOf(written, named)}`, at)], obstacle, implied: false }
  }
  if (!/^0*[1-9]\d*$/.test(port)) throw unreadable(at, `this is not a port${withoutQuotes(port)}`)
  const [hosts, obstacle] = hostsOf(named ?? (written ? '' : 'localhost'), options)
  if (hosts.some((host) => /[/?{]/.test(host))) throw unreadable(at, 'this is not a port and an address')
  const scheme = (webSocket ? ['ws', 'wss'] : ['tcp', 'ssl'])[secure ? 1 : 0]
  const urls = hosts.map((host) => checked(`${scheme}://${host.includes(':') ? `[${host}]` : host}:${port}`, at))
  return { at, urls, obstacle, implied: !written }
}

function hostsOf(host: string, options: Options): [hosts: string[], obstacle?: string] {
  const [domain, device] = [options.word('socket_domain'), options.get('bind_interface')?.value]
  let hosts = host === 'localhost' ? loopbackAddresses() : [host]
  if (device !== undefined) {
    const everywhere = host === '' || host === '0.0.0.0'
    hosts = addressesOf(device).filter((one) => (everywhere ? !host || !isIPv6(one) : hosts.includes(one)))
    if (hosts.length === 0) return [[host], `${device} has no such address on this machine`]
  }
  if (domain !== undefined) {
    hosts = hosts
      .map((one) => one || (domain === 'ipv4' ? '0.0.0.0' : '::'))
      .filter((one) => domain === `ipv${isIP(one)}`)
    if (hosts.length === 0) return [[host], 'socket_domain needs an address of that family']
  }
  const takesBoth = hosts.some((one) => isIPv6(one) && /^[0:.]+$|^[0:]+ffff:/.test(one))
  return [hosts, takesBoth ? IPV6_ALONE : undefined]
}

export const IPV6_ALONE = 'it is for IPv6 alone, and here it would take IPv4 clients too'

function checked(url: string, at: Place): string {
  try {
    return parseListenUrl(url).url
  } catch {
    // The original error would mention a URL that the user did not write.
    throw unreadable(at, 'this is not a port and an address, or a short enough path of a socket')
  }
}
