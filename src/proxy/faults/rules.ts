import { parseDuration } from '../../config/formats/units.js'
import { CONNECT, PACKET_NAMES } from '../../mqtt/packet.js'
import { LONGEST_TIMER_MS } from '../../pacing/within.js'
import { UserError } from '../../text/user-error.js'
import type { Direction } from '../link.js'

export const ACTIONS = ['drop', 'delay', 'cut', 'truncate', 'stall', 'refuse'] as const
export type Action = (typeof ACTIONS)[number]

const PACKETS = PACKET_NAMES.map((name) => name.toLowerCase())
const DIRECTIONS = new Map<string, Direction>([
  ['client', 'in'],
  ['broker', 'out'],
])
const OPTIONS = 'client, from, chance, after, times or for'

export interface FaultRule {
  /** As the user wrote it. */
  text: string
  action: Action
  /** The packet type that sets it off. Any, if unset. */
  type?: number
  direction?: Direction
  clientId?: string
  chance: number
  /** For each client: this many matching packets pass first, and it strikes at most `times` times. */
  after: number
  times: number
  /** For `delay` and `stall`. */
  ms?: number
}

/** Reads `ACTION[:PACKET][,OPTION=VALUE]...`, such as `drop:puback,chance=20%`. */
export function parseFault(text: string): FaultRule {
  const [head, ...options] = text.split(',').map((part) => part.trim())
  const [name, packet, ...rest] = head.toLowerCase().split(':')
  const action = ACTIONS.find((each) => each === name)
  if (action === undefined || rest.length > 0)
    throw new UserError(`"${head}" is no fault`, `Begin with one of ${ACTIONS.join(', ')}, as in drop:puback.`)
  const rule: FaultRule = { text, action, type: typeOf(packet), chance: 1, after: 0, times: Number.POSITIVE_INFINITY }
  for (const option of options) {
    const [, key = option, value = ''] = /^(\w+) *= *(.*)$/s.exec(option) ?? []
    Object.assign(rule, readOption(key.toLowerCase(), value))
  }
  const lasts = action === 'delay' || action === 'stall'
  if (lasts && rule.ms === undefined) throw new UserError(`${action} needs a duration`, `Write ${head},for=5s.`)
  if (!lasts && rule.ms !== undefined) throw new UserError(`${action} takes no duration`, 'Use times=N to limit it.')
  if (action !== 'refuse') return rule
  if ((rule.type ?? CONNECT) !== CONNECT || rule.direction === 'out')
    throw new UserError("refuse applies only to a client's CONNECT", 'Write it as refuse,times=3.')
  return { ...rule, type: CONNECT }
}

function typeOf(packet: string | undefined): number | undefined {
  if (packet === undefined) return undefined
  if (PACKETS.indexOf(packet) > 0) return PACKETS.indexOf(packet)
  throw new UserError(`"${packet}" is no packet type`, `Use one of ${PACKETS.slice(1).join(', ')}.`)
}

function readOption(key: string, value: string): Partial<FaultRule> {
  const wrong = (wanted: string): never => {
    throw new UserError(`${key} takes ${wanted}, not "${value}"`)
  }
  switch (key) {
    case 'client':
      return { clientId: value || wrong('a client id') }
    case 'from':
      return { direction: DIRECTIONS.get(value.toLowerCase()) ?? wrong('client or broker') }
    case 'chance': {
      const chance = value.endsWith('%') ? Number(value.slice(0, -1)) / 100 : Number(value)
      return { chance: chance > 0 && chance <= 1 ? chance : wrong('a share above 0, such as 20% or 0.2') }
    }
    case 'after':
      return { after: /^\d+$/.test(value) ? Number(value) : wrong('a number of packets') }
    case 'times':
      return { times: /^[1-9]\d*$/.test(value) ? Number(value) : wrong('a number from 1') }
    case 'for': {
      const ms = parseDuration(value)
      return { ms: ms > 0 && ms <= LONGEST_TIMER_MS ? ms : wrong('a duration from 1ms to 24d') }
    }
    default:
      throw new UserError(`"${key}" is no option of a fault`, `Use ${OPTIONS}, as in chance=20%.`)
  }
}
