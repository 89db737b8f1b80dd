const HTTP_REQUEST = /^(GE|PO|PU|HE|OP|DE|PA|CO)/

export const UNEXPECTED_PROXY_HEADER = "it sent a PROXY header, but its address is not in this listener's proxies"

/** Whether a connection's first two bytes are those of the PROXY protocol, version 1 or 2. */
export const startsProxyHeader = (first: number, second: number): boolean =>
  (first === 0x50 && second === 0x52) || (first === 0x0d && second === 0x0a)

/** Explains the mistake, if a connection's first two bytes show that it uses TLS, HTTP or PROXY instead of MQTT. */
export function foreignProtocol(first: number, second: number): string | undefined {
  if (startsProxyHeader(first, second)) return UNEXPECTED_PROXY_HEADER
  if (first === 0x16 && second === 0x03) {
    return 'the client speaks TLS, but this listener is plain MQTT: turn TLS off in the client, or use an ssl:// listener'
  }
  if (HTTP_REQUEST.test(String.fromCharCode(first, second))) {
    return 'the client speaks HTTP or WebSocket, but this listener is plain MQTT: use a ws:// listener for it'
  }
  return undefined
}
