import { version } from '../../version.js'
import type { MetricValues } from './metrics.js'

export const MOSQUITTO_PREFIX = '$SYS/broker/'
const LOAD_MINUTES = [1, 5, 15]

/** Mosquitto's "messages" are packets of any type, and its "publish" are messages. */
const countersOf = ({ stats, metrics }: MetricValues): Record<string, number> => ({
  'bytes/received': metrics['bytes/received'],
  'bytes/sent': metrics['bytes/sent'],
  'messages/received': metrics['packets/received'],
  'messages/sent': metrics['packets/sent'],
  'publish/received': metrics['messages/received'],
  'publish/sent': metrics['messages/sent'],
  'publish/dropped': metrics['messages/dropped'] - metrics['drops/no-subscribers'] - metrics['drops/no-local'],
  connections: metrics['packets/connect'],
  sockets: Object.entries(metrics).reduce(
    (sum, [name, count]) => (name.startsWith('endings/') ? sum + count : sum),
    stats['connections/count'],
  ),
})

/** The topics under `$SYS/broker/` that dashboards made for Mosquitto read, worked out from our metrics when asked. */
export class MosquittoSys {
  private last = { uptime: 0, counters: {} as Record<string, number> }
  private readonly loads = new Map<string, number>()
  private heapPeak = 0

  /** Payloads by their topic after the prefix. `uptime` is in ms. */
  topics(values: MetricValues, uptime: number): Record<string, string | number> {
    const { stats } = values
    const counters = countersOf(values)
    const [online, offline] = [stats['clients/count'], stats['sessions/count'] - stats['clients/count']]
    const stored = stats['messages/held'] + stats['retained/count']
    this.heapPeak = Math.max(this.heapPeak, stats['memory/heap/bytes'])
    return {
      version: `hubctl version ${version()}`,
      uptime: `${Math.floor(uptime / 1000)} seconds`,
      'clients/connected': online,
      'clients/active': online,
      'clients/disconnected': offline,
      'clients/inactive': offline,
      'clients/total': stats['sessions/count'],
      'clients/maximum': stats['clients/max'],
      'subscriptions/count': stats['subscriptions/count'],
      'retained messages/count': stats['retained/count'],
      'messages/stored': stored,
      'store/messages/count': stored,
      'store/messages/bytes': stats['storage/bytes'],
      'heap/current': stats['memory/heap/bytes'],
      'heap/maximum': this.heapPeak,
      'bytes/received': counters['bytes/received'],
      'bytes/sent': counters['bytes/sent'],
      'messages/received': counters['messages/received'],
      'messages/sent': counters['messages/sent'],
      'publish/messages/received': counters['publish/received'],
      'publish/messages/sent': counters['publish/sent'],
      'publish/messages/dropped': counters['publish/dropped'],
      ...this.loadsOf(counters, uptime),
    }
  }

  /** Moving averages per minute. A long time since the last reading counts with its mean rate. */
  private loadsOf(counters: Record<string, number>, uptime: number): Record<string, string> {
    const minutes = (uptime - this.last.uptime) / 60_000
    for (const [name, count] of minutes > 0 ? Object.entries(counters) : []) {
      const rate = (count - (this.last.counters[name] ?? 0)) / minutes
      for (const span of LOAD_MINUTES) {
        const topic = `load/${name}/${span}min`
        this.loads.set(topic, rate + Math.exp(-minutes / span) * ((this.loads.get(topic) ?? 0) - rate))
      }
    }
    if (minutes > 0) this.last = { uptime, counters }
    return Object.fromEntries([...this.loads].map(([topic, load]) => [topic, load.toFixed(2)]))
  }
}
