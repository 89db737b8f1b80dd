import type { Wire, WireReader } from '../broker/ports/wire.js'
import { MAX_PACKET_BYTES } from '../mqtt/packet.js'
import type { Findings } from '../observe/doctor/findings.js'
import { Listeners, type TransportFault } from '../transport/listeners.js'
import { Coping } from './faults/coping.js'
import { type FaultContext, LinkFaults } from './faults/link-faults.js'
import { FaultSchedule } from './faults/schedule.js'
import { Link } from './link.js'
import { checkLinks, type Stall, stallOf, type WatchedLink } from './link-health.js'
import type { ProxyOptions } from './options.js'
import { dialUpstream } from './upstream.js'
import { type EventSink, Watcher } from './watch/watcher.js'

const SWEEP_MS = 1000
/** A connection to the broker that has not even taken the first bytes by then is given up. */
const CONNECT_TIMEOUT_MS = 10_000

/** Stands in front of another broker: one connection to it for each client, with the same bytes both ways. */
export class MqttProxy {
  readonly listeners: Listeners
  readonly watcher: Watcher
  readonly coping = new Coping()
  private readonly links = new Set<WatchedLink & { toldOf?: number }>()
  private readonly faults: FaultContext | undefined
  private readonly sweeper = setInterval(() => this.sweep(), SWEEP_MS).unref()

  constructor(
    private readonly options: ProxyOptions,
    private readonly sink: EventSink & { stalled(stall: Stall): void },
  ) {
    const { name, listen, certificate, origins = [], faults = [], seed = 0 } = options
    this.watcher = new Watcher(name, sink)
    this.listeners = new Listeners(
      { listen, certificate, origins, limits: { packetSize: MAX_PACKET_BYTES } },
      (wire) => this.accept(wire),
      (fault) => this.reportTransportFault(fault),
    )
    const schedule = new FaultSchedule(faults, seed)
    const report: FaultContext['report'] = (facts) => this.watcher.lines.add(facts)
    this.faults = faults.length === 0 ? undefined : { schedule, coping: this.coping, report }
  }

  start(): Promise<void> {
    return this.listeners.start()
  }

  async stop(): Promise<void> {
    clearInterval(this.sweeper)
    this.listeners.stopAccepting()
    for (const { link } of this.links) link.destroy({ by: 'proxy', why: 'the proxy stopped' })
    await this.listeners.stop()
    this.watcher.stop()
  }

  /** For doctor. It first waits for the verdict on messages that were just published. */
  async check(findings: Findings): Promise<void> {
    await this.watcher.settle()
    checkLinks(this.links, findings)
  }

  private accept(wire: Wire): WireReader {
    const { to, proxyHeader } = this.options
    if (wire.peer.foreignOrigin !== undefined) return this.refusePage(wire)
    const tap = this.watcher.tap(wire.peer, () => link.congested)
    const link: Link = new Link(wire, tap, () => this.links.delete(watched))
    const watched = { link, tap }
    this.links.add(watched)
    if (this.faults !== undefined) link.interceptor = new LinkFaults(this.faults, link, { ...tap.connection.who })
    void link.open((signal) => dialUpstream(to, proxyHeader ? wire.peer : undefined, signal))
    return link
  }

  /** The broker cannot see that the client is a web page, and any site could reach a local broker through a browser. */
  private refusePage(wire: Wire): WireReader {
    const { address, listener, foreignOrigin } = wire.peer
    const why = `the proxy admits a web page from ${foreignOrigin} only if --origin lists it`
    this.reportTransportFault({ code: 'handshake', address, listener, why })
    wire.close()
    return { received() {}, drained() {}, closed() {} }
  }

  private reportTransportFault({ code, address, listener, why }: TransportFault): void {
    this.watcher.lines.add({ type: 'refused', address, code, reason: why, listener })
  }

  private sweep(): void {
    const now = performance.now()
    for (const watched of this.links) {
      const { link, tap } = watched
      if (link.connecting && now - tap.connection.openedAt >= CONNECT_TIMEOUT_MS) {
        link.destroy({ by: 'network', why: `no connection within ${CONNECT_TIMEOUT_MS / 1000} s` })
        continue
      }
      const stall = stallOf(watched, now)
      if (stall !== undefined && stall.since !== watched.toldOf) this.sink.stalled(stall)
      watched.toldOf = stall?.since
    }
  }
}
