const HTTP_REQUEST = /^(GE|PO|PU|HE|OP|DE|PA|CO|PR)/

/** Explains the mistake, if a connection's first two bytes show that it uses TLS or HTTP instead of MQTT. */
export function foreignProtocol(first: number, second: number): string | undefined {
  if (first === 0x16 && second === 0x03) {
    return 'the client speaks TLS, but this listener is plain MQTT: turn TLS off in the client, or use an ssl:// listener'
  }
  if (HTTP_REQUEST.test(String.fromCharCode(first, second))) {
    return 'the client speaks HTTP or WebSocket, but this listener is plain MQTT: use a ws:// listener for it'
  }
  return undefined
}
