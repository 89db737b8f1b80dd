const LOOPBACK = /^(localhost|127(\.\d{1,3}){3}|::1)$/

export interface Endpoints {
  clientAddress: string
  localAddress: string
  localPort: number
}

/**
 * Whether an Origin header names a web page that we have no reason to trust. The Host header plays no part: a page
 * can point its own domain name at this machine, and then Host and Origin agree.
 */
export function isForeignOrigin(origin: string, listed: string[], endpoints: Endpoints): boolean {
  if (listed.some((entry) => entry === '*' || canonical(entry) === canonical(origin))) return false
  if (!URL.canParse(origin)) return true
  const { hostname, port } = new URL(origin)
  const host = hostname.replace(/^\[|\]$/g, '')
  // A page from localhost is trusted only if the browser runs on this machine.
  if (LOOPBACK.test(host)) return !LOOPBACK.test(endpoints.clientAddress)
  // Some clients that are not browsers, such as Paho, send the listener's own address. No page is served from there.
  return !(host === endpoints.localAddress && Number(port) === endpoints.localPort)
}

/** The origin in lower case, without a default port or a path. */
function canonical(origin: string): string {
  if (!URL.canParse(origin)) return origin
  const { protocol, host } = new URL(origin)
  return `${protocol}//${host}`.toLowerCase()
}
