import { BlockList, isIP } from 'node:net'
import { UserError } from '../text/user-error.js'

type Family = 'ipv4' | 'ipv6'

/** A listener on every interface reports an IPv4 client as `::ffff:10.0.0.1`, and a link-local one with its zone. */
export function plainAddress(address: string): string {
  return address.replace(/^::ffff:(?=\d+\.)|%.*$/gi, '')
}

export const isLoopback = (address: string): boolean => address === '::1' || address.startsWith('127.')

/** Reads one address or a CIDR range. */
export function parseRange(range: string): { address: string; bits: number; family: Family } {
  const [, written = '', prefix] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(range.trim()) ?? []
  const address = plainAddress(written)
  const version = isIP(address)
  const width = version === 4 ? 32 : 128
  const mappedBits = version === 4 && written.includes(':') ? 96 : 0
  const bits = prefix === undefined ? width : Number(prefix) - mappedBits
  if (version === 0 || bits < 0 || bits > width) {
    throw new UserError(`"${range}" is not an address or a range`, 'Write it as 10.1.2.3, 10.0.0.0/8 or fd00::/8.')
  }
  return { address, bits, family: version === 4 ? 'ipv4' : 'ipv6' }
}

/** Builds the check for a `from` list. An empty list accepts every address. */
export function rangeTest(ranges: string[]): (address: string) => boolean {
  if (ranges.length === 0) return () => true
  // One list for each family, because in a shared list ::/0 would match IPv4 addresses too.
  const lists = { ipv4: new BlockList(), ipv6: new BlockList() }
  for (const { address, bits, family } of ranges.map(parseRange)) lists[family].addSubnet(address, bits, family)
  return (reported) => {
    const address = plainAddress(reported)
    const family = address.includes(':') ? 'ipv6' : 'ipv4'
    return lists[family].check(address, family)
  }
}
