import { parseListenUrl } from '../config/formats/urls.js'

const PREFERENCE = ['tcp', 'ws', 'tls', 'wss']

/** The URL of the listener that is easiest to use for a client on the broker's own machine. */
export function localUrlOf(listeners: string[]): string | undefined {
  const ports = listeners.map(parseListenUrl).filter(({ path }) => path === undefined)
  const ranked = ports.map((listener) => {
    const everywhere = ['', '0.0.0.0', '::'].includes(listener.host)
    const rank = 2 * PREFERENCE.indexOf(listener.transport) + (listener.loopback ? 0 : 1)
    return { rank, url: everywhere ? listener.url.replace(/\/\/(\[::]|0\.0\.0\.0)?/, '//localhost') : listener.url }
  })
  return ranked.sort((one, other) => one.rank - other.rank)[0]?.url
}
