import type { Broker, Connection, Drop } from '../../broker/index.js'
import { type DeadLetterInfo, describeReason } from '../../broker/model/dead-letter.js'
import { DROPS, type DropReason } from '../../broker/model/drops.js'
import type { Log } from '../../broker/ports/log.js'
import { VERSION_NAMES } from '../../mqtt/packet.js'
import { isOrdinaryEnding } from '../trace/lines.js'

/** These drops follow from normal use of MQTT or from a deny rule, and need no attention. */
const ORDINARY_DROPS: DropReason[] = ['offline', 'expired', 'session-ended', 'not-permitted', 'purged']
/** Every message can be dropped. Beyond this many lines per second for one reason, drops are only counted. */
const MAX_DROP_LINES = 20
const DEAD_LETTER_LINE_MS = 10_000

function fieldsOf({ clientId, username, peer }: Connection, more: object): Record<string, unknown> {
  return { clientId, username, address: peer.address, port: peer.port, ...more }
}

/** Writes the broker's events to the log. */
export function logEvents(broker: Broker, log: Log): void {
  const { events } = broker
  events.connected.on((connection, _session, resumed) => {
    log.info(fieldsOf(connection, { mqtt: VERSION_NAMES[connection.writer.version], resumed }), 'connected')
  })
  events.refused.on((connection, { code, why }) => {
    // A port check or a load balancer's probe.
    const level = isOrdinaryEnding(code) && connection.bytesReceived === 0 ? 'debug' : 'warn'
    log[level](fieldsOf(connection, { code, why }), 'connection refused')
  })
  events.disconnected.on((connection, _session, { code, why }) => {
    log[isOrdinaryEnding(code) ? 'info' : 'warn'](fieldsOf(connection, { code, why }), 'disconnected')
  })
  events.sessionEnded.on(({ clientId }, why) => {
    if (why === 'disconnected' || why === 'clean-start') return
    log[why === 'expired' || why === 'deleted' ? 'info' : 'warn']({ clientId, why }, 'session ended')
  })
  events.subscribeRefused.on(({ clientId, identity }, filter, { why }) => {
    log.warn({ clientId, username: identity.username, filter, why }, 'subscription refused')
  })
  events.willFired.on(({ origin, topic }, why) => {
    log.info({ clientId: origin.clientId, topic: topic.toString(), why }, 'will published')
  })
  events.dropped.on(dropLogger(broker, log))
  events.deadLettered.on(deadLetterLogger(broker, log))
  events.storeChanged.on((why) => {
    if (why === undefined) log.info({}, 'the store works again')
    else log.error({ why }, 'the store is failing')
  })
  events.bug.on((error) => log.error({ error }, 'an error in hubctl; please report it'))
}

/** Dead letters can arrive one by one, so each queue is logged at most every ten seconds. */
function deadLetterLogger({ turn }: Broker, log: Log): (info: DeadLetterInfo, count: number) => void {
  const loggedAt = new WeakMap<DeadLetterInfo, number>()
  return (info, count) => {
    if (turn.now - (loggedAt.get(info) ?? Number.NEGATIVE_INFINITY) < DEAD_LETTER_LINE_MS) return
    loggedAt.set(info, turn.now)
    const { clientId, reason, detail } = info
    if (reason === 'lost') return log.error({ why: detail, count: count || undefined }, 'stored data was lost')
    log.warn({ to: clientId || undefined, reason, why: describeReason(info), count }, 'kept as dead letters')
  }
}

function dropLogger({ turn }: Broker, log: Log): (drop: Drop) => void {
  const budgets = new Map<DropReason, { since: number; lines: number; skipped: number }>()
  return ({ reason, count, message, session, detail }) => {
    const budget = budgets.get(reason) ?? { since: turn.now, lines: 0, skipped: 0 }
    budgets.set(reason, budget)
    if (turn.now - budget.since >= 1000) Object.assign(budget, { since: turn.now, lines: 0 })
    if (budget.lines++ >= MAX_DROP_LINES) {
      budget.skipped += count
      return
    }
    const { sentence, key } = DROPS[reason]
    const fields = {
      topic: message?.topic.toString(),
      clientId: message?.origin.clientId,
      username: message?.origin.username,
      to: session?.clientId,
      why: detail === undefined ? sentence : `${sentence}: ${detail}`,
      key,
      count: count > 1 ? count : undefined,
      notLogged: budget.skipped || undefined,
    }
    budget.skipped = 0
    log[ORDINARY_DROPS.includes(reason) ? 'debug' : 'warn'](
      fields,
      reason === 'denied' ? 'publish denied' : 'message dropped',
    )
  }
}
