import { andMore, isoTime } from '../../text/phrases.js'
import type { SummaryLine } from '../source/event-source.js'
import { clip, hostOf } from '../trace/facts.js'
import { TOGETHER_MS } from '../trace/fell-together.js'
import type { ClientRef, Disconnected } from '../trace/lines.js'
import { describeClients } from './connections.js'
import type { EventCheck } from './event-check.js'
import type { Findings } from './findings.js'

/** Clients that fall silent at once time out one by one, over the length of their keepalive. */
const TIMEOUTS_TOGETHER_MS = 60_000
const MIN_CLIENTS = 10
/** In a large fleet, some connections break all the time. */
const MIN_SHARE = 0.02
const MAX_OUTAGES = 1000
const MAX_CLIENTS = 200_000
const NAMED = 6

const idOf = ({ clientId = '' }: ClientRef): string => clip(clientId)

interface Outage {
  firstAt: number
  lastAt: number
  /** How many clients were known to be connected as it began. */
  among: number
  count: number
  timeouts: number
  lagMs: number
  /** The first few. */
  named: string[]
  hosts: Set<string>
  /** Emptied once the outage is over. */
  clientIds: Set<string>
}

/** Finds many connections that broke or timed out at once. */
export class MassDisconnects implements EventCheck {
  private readonly online = new Set<string>()
  private readonly outages: Outage[] = []
  private current: Outage | undefined

  /** Clients that connected before the events begin are not among them, so `clients` is the least size of the fleet. */
  constructor(private readonly clients: number) {}

  take(line: SummaryLine, at: number): void {
    if (line.type === 'broker-started') this.online.clear()
    if (line.type === 'connected' && this.online.size < MAX_CLIENTS) this.online.add(idOf(line))
    if (line.type !== 'disconnected') return
    if (line.code === 'connection-lost' || line.code === 'keepalive-timeout') this.add(line, at)
    this.online.delete(idOf(line))
  }

  report(findings: Findings): void {
    this.close()
    for (const { firstAt, lastAt, count, timeouts, lagMs, named, hosts } of this.outages) {
      const describe = () => ({
        summary: `${count} clients lost their connections within ${Math.max(1, Math.ceil((lastAt - firstAt) / 1000))} s`,
        evidence: [
          `from ${isoTime(firstAt)}: ${count - timeouts} broke, and ${timeouts} timed out`,
          `clients: ${andMore(named, count)}`,
          hosts.size <= NAMED ? describeClients([...hosts].map((address) => ({ address }))) : 'from many addresses',
          lagMs > 0 && `the broker's worst event-loop lag in the minute before: ${lagMs} ms`,
        ],
        fix: `Check what they share: a network, a proxy or their power. \`hubctl trace --problems --since ${isoTime(firstAt)}\` lists them.`,
      })
      findings.add('mass-disconnect', { count: 1, firstAt, lastAt }, describe, count)
    }
  }

  private add(line: Disconnected, at: number): void {
    const timedOut = line.code === 'keepalive-timeout'
    if (this.current && !belongsTo(this.current, timedOut, at)) this.close()
    this.current ??= {
      firstAt: at,
      lastAt: at,
      among: Math.max(this.online.size, this.clients),
      count: 0,
      timeouts: 0,
      lagMs: 0,
      named: [],
      hosts: new Set(),
      clientIds: new Set(),
    }
    const outage = this.current
    if (outage.clientIds.has(idOf(line))) return
    outage.clientIds.add(idOf(line))
    outage.lastAt = at
    outage.count++
    if (timedOut) outage.timeouts++
    outage.lagMs = Math.max(outage.lagMs, line.lagMs ?? 0)
    if (outage.named.length < NAMED) outage.named.push(idOf(line))
    if (outage.hosts.size <= NAMED) outage.hosts.add(hostOf(line.address))
  }

  private close(): void {
    const outage = this.current
    this.current = undefined
    if (outage === undefined || !isMass(outage)) return
    outage.clientIds.clear()
    if (this.outages.push(outage) > MAX_OUTAGES) this.outages.shift()
  }
}

const isMass = ({ count, among }: Outage): boolean => count >= Math.max(MIN_CLIENTS, MIN_SHARE * among)

/** An outage that is already large goes on for as long as clients keep falling, up to a minute. */
function belongsTo(outage: Outage, timedOut: boolean, at: number): boolean {
  const goesOn = timedOut || (isMass(outage) && at - outage.lastAt <= TOGETHER_MS)
  return at - outage.firstAt <= (goesOn ? TIMEOUTS_TOGETHER_MS : TOGETHER_MS)
}
