/** A listener on every interface sees the IPv4 address 10.0.0.1 as ::ffff:10.0.0.1. */
export function plainAddress(address: string): string {
  return address.replace(/^::ffff:(?=\d+\.)/, '')
}
