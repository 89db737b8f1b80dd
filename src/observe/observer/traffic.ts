import type { Sample } from '../monitoring/samples.js'

const KEPT_SECONDS = 120

/** Message counts: in all, and for each of the last seconds. */
export class Traffic {
  readonly totals = { received: 0, sent: 0, dropped: 0, unmatched: 0 }
  /** Only the seconds in which something happened, oldest first. */
  private readonly samples: Sample[] = []

  count(what: 'received' | 'sent' | 'dropped', at: number, bytes = 0, count = 1): void {
    const sample = this.sampleAt(at)
    this.totals[what] += count
    sample[what] += count
    if (what === 'received') sample.bytesReceived += bytes
    else sample.bytesSent += bytes
  }

  setClients(clients: number, at: number): void {
    this.sampleAt(at).clients = clients
  }

  /** One sample for each whole second until then. */
  history(now: number): Sample[] {
    const last = 1000 * Math.floor(now / 1000)
    const first = Math.max(this.samples[0]?.at ?? last, last - 1000 * (KEPT_SECONDS - 1))
    const history: Sample[] = []
    for (let at = first; at <= last; at += 1000) {
      const known = this.samples.findLast((sample) => sample.at <= at)
      history.push(known?.at === at ? known : quietSample(at, known?.clients))
    }
    return history
  }

  private sampleAt(time: number): Sample {
    const at = 1000 * Math.floor(time / 1000) + 1000
    const last = this.samples.at(-1)
    if (last !== undefined && last.at >= at) return last
    if (this.samples.length > KEPT_SECONDS + 1) this.samples.shift()
    const sample = quietSample(at, last?.clients)
    this.samples.push(sample)
    return sample
  }
}

function quietSample(at: number, clients = 0): Sample {
  return { at, received: 0, sent: 0, dropped: 0, bytesReceived: 0, bytesSent: 0, clients, cpuPercent: 0, lagMs: 0 }
}
