import { SocketAddress } from 'node:net'
import { parseRange } from '../addresses.js'

/** The groups of an address: four of 8 bits, or eight of 16. */
function groupsOf(address: string): number[] {
  if (!address.includes(':')) return address.split('.').map(Number)
  // The URL parser rewrites a dotted tail, as in 64:ff9b::10.0.0.1, in hex.
  const halves = new URL(`http://[${address}]`).hostname.slice(1, -1).split('::')
  const [head, tail = []] = halves.map((half) => (half ? half.split(':').map((group) => parseInt(group, 16)) : []))
  return [...head, ...new Array<number>(8 - head.length - tail.length).fill(0), ...tail]
}

/** The range with that many leading bits in common with a valid address, such as `10.1.0.0/16`. */
export function rangeAround(address: string, bits: number): string {
  const groups = groupsOf(address)
  const width = groups.length === 4 ? 8 : 16
  const masked = groups.map((group, index) => {
    const cleared = Math.min(width, Math.max(0, width * (index + 1) - bits))
    return (group >> cleared) << cleared
  })
  if (width === 8) return `${masked.join('.')}/${bits}`
  const text = masked.map((group) => group.toString(16)).join(':')
  return `${new SocketAddress({ address: text, family: 'ipv6' }).address}/${bits}`
}

/** One spelling for each range, so that it can be looked up. Throws a UserError if the text is no range. */
export function canonicalRange(text: string): string {
  const { address, bits } = parseRange(text)
  return rangeAround(address, bits)
}
