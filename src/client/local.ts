import { parseListener } from '../config/urls.js'

const PREFERENCE = ['tcp', 'ws', 'tls', 'wss']

/** Of a broker's listeners, the one that is easiest for a client on its own machine. */
export function localUrlOf(listeners: string[]): string | undefined {
  const ranked = listeners.map(parseListener).map((listener) => {
    const everywhere = ['', '0.0.0.0', '::'].includes(listener.host)
    const rank = 2 * PREFERENCE.indexOf(listener.transport) + (listener.loopback ? 0 : 1)
    return { rank, url: everywhere ? listener.url.replace(/\/\/(\[::]|0\.0\.0\.0)?/, '//localhost') : listener.url }
  })
  return ranked.sort((one, other) => one.rank - other.rank)[0]?.url
}
