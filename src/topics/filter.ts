import { nameFault } from '../mqtt/utf8.js'
import { MAX_LEVELS, MAX_TOPIC_BYTES, TOO_MANY_LEVELS } from './topic.js'

/** A valid filter in printable ASCII, as nearly all are. */
const PLAIN_FILTER = /^(?:(?:[ !"$-*,-.0-~]*|\+)\/)*(?:[ !"$-*,-.0-~]*|[+#])$/

export function countLevels(filter: string): number {
  let levels = 1
  for (let at = filter.indexOf('/'); at >= 0; at = filter.indexOf('/', at + 1)) levels++
  return levels
}

/** What is wrong with a topic filter, if anything, as a phrase that follows "the filter". */
export function filterFault(filter: string): string | undefined {
  if (filter === '') return 'is empty' // [MQTT-4.7.3-1]
  if (filter.length < MAX_LEVELS && PLAIN_FILTER.test(filter)) return undefined
  if (Buffer.byteLength(filter) > MAX_TOPIC_BYTES) return `is longer than ${MAX_TOPIC_BYTES} bytes`
  const levels = filter.split('/')
  if (levels.length > MAX_LEVELS) return TOO_MANY_LEVELS
  for (const [index, level] of levels.entries()) {
    if (level.includes('#') && (level !== '#' || index < levels.length - 1)) {
      return 'has a # that is not the whole last level' // [MQTT-4.7.1-1]
    }
    if (level.includes('+') && level !== '+') return 'has a + that is not a whole level' // [MQTT-4.7.1-2]
  }
  return nameFault(filter)
}

const isWildcard = (level: string | undefined): boolean => level === '+' || level === '#'
const excludesReserved = (wild: string[], reserved: string[]): boolean =>
  isWildcard(wild[0]) && reserved[0].startsWith('$')

/** Whether `outer` matches every topic that `inner` does. A topic name is a filter that matches itself. */
export function covers(outer: string, inner: string): boolean {
  const outerLevels = outer.split('/')
  // Every topic has a first level, so `#` and `+/#` are equivalent.
  const innerLevels = inner === '#' ? ['+', '#'] : inner.split('/')
  if (excludesReserved(outerLevels, innerLevels)) return false
  for (const [index, level] of outerLevels.entries()) {
    if (level === '#') return true
    const other = innerLevels[index]
    if (other === undefined || other === '#' || (level !== '+' && level !== other)) return false
  }
  return outerLevels.length === innerLevels.length
}

/** Whether some topic matches both filters. */
export function overlaps(one: string, other: string): boolean {
  const left = one.split('/')
  const right = other.split('/')
  if (excludesReserved(left, right) || excludesReserved(right, left)) return false
  for (let index = 0; index < Math.max(left.length, right.length); index++) {
    if (left[index] === '#' || right[index] === '#') return true
    if (left[index] === undefined || right[index] === undefined) return false
    if (left[index] !== right[index] && left[index] !== '+' && right[index] !== '+') return false
  }
  return true
}

/** A SUBSCRIBE's filter, separated from its prefixes. */
export interface RequestedFilter {
  filter: string
  /** The shared group: its name, or `$queue`. */
  group?: string
  /** `$local/`: only messages published on this node. */
  local: boolean
}

/** Parses `$local/`, then `$share/group/` or `$queue/`. For an invalid filter, returns what is wrong as a string. */
export function parseRequestedFilter(requested: string): RequestedFilter | string {
  if (requested[0] !== '$') return filterFault(requested) ?? { filter: requested, group: undefined, local: false }
  const local = requested.startsWith('$local/')
  let filter = local ? requested.slice('$local/'.length) : requested
  let group: string | undefined
  if (filter.startsWith('$queue/')) {
    group = '$queue'
    filter = filter.slice('$queue/'.length)
  } else if (filter.startsWith('$share/')) {
    const shared = /^\$share\/([^/+#]+)\/(.*)$/s.exec(filter) // [MQTT-4.8.2-1] [MQTT-4.8.2-2]
    if (!shared) return 'is not of the form $share/GROUP/FILTER, with no wildcard in GROUP'
    group = shared[1]
    filter = shared[2]
  }
  if (/^\$(local|queue|share)\//.test(filter)) return 'repeats a $local, $queue or $share prefix'
  return filterFault(filter) ?? nameFault(requested) ?? { filter, group, local }
}
