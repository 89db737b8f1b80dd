import { isoTime } from '../../text/phrases.js'
import { Topic, topicFault } from '../../topics/topic.js'
import { type Difference, isDeliberate, type NearMiss, NearMisses } from '../route-test/near-miss.js'
import { subscriberNames } from '../subscribers.js'
import type { PublisherView } from '../trace/lines.js'
import { type CheckContext, shellWord } from './findings.js'
import type { RetainedState, TopicState } from './present.js'

/** Command topics as Tasmota, Zigbee2MQTT, Homie, ESPHome and Shelly name them. */
const COMMAND_TOPIC = /(^|\/)(cmnd|cmd|commands?)(\/|$)|\/set(\/[^/]*)?$/i
/** Discovery and response topics, which are meant to be retained. */
const NO_COMMAND = /\/(config|state|status|result|response|\$[^/]*)$/i
const SHOWN_BYTES = 60
const MAX_SEARCHED = 2000
const TYPO_BREADTH = 200
const TYPO_REPEATS = 3

function nameOf({ kind, clientId = 'an unknown client', username, address }: PublisherView): string {
  const details = [kind !== 'client' && kind, username && `user ${username}`, address].filter(Boolean)
  return `${clientId}${details.length > 0 ? ` (${details.join(', ')})` : ''}`
}

const payloadLine = ({ payload }: RetainedState): string =>
  `payload: ${payload.toString('utf8', 0, SHOWN_BYTES)}${payload.length > SHOWN_BYTES ? '…' : ''}`

export async function checkRetained(context: CheckContext): Promise<void> {
  await context.slices.each(context.present.retained(), (message) => {
    if (message?.origin.kind === 'will') checkWill(context, message)
    else if (message !== undefined) checkCommand(context, message)
  })
}

function checkCommand({ findings }: CheckContext, message: RetainedState): void {
  const { topic, replays } = message
  if (!COMMAND_TOPIC.test(topic) || NO_COMMAND.test(topic)) return
  const describe = () => ({
    summary: `A command is retained on ${topic}, so a device obeys it again each time it subscribes`,
    evidence: [
      payloadLine(message),
      `written by ${nameOf(message.origin)}`,
      replays !== undefined && `replays since the broker started: ${replays}`,
    ],
    fix: `Run \`hubctl retained delete ${shellWord(topic)}\`, and have ${message.origin.clientId ?? 'its sender'} publish commands without retain.`,
  })
  findings.add('retained-command', { firstAt: message.receivedAt }, describe, replays)
}

function checkWill({ present, history, findings }: CheckContext, message: RetainedState): void {
  const { clientId = '' } = message.origin
  const connection = present.connectionOf(clientId)
  if (connection === undefined) return
  findings.add('stale-will', { firstAt: message.receivedAt }, () => {
    const { topic } = message
    const fired = history.ends
      .of(clientId)
      .findLast(({ facts }) => facts.type === 'will' && facts.topic === topic)?.facts
    return {
      summary: `${clientId} is connected, but its will is still retained on ${topic}`,
      evidence: [
        payloadLine(message),
        fired?.type === 'will' && `why the will fired: ${fired.reason}`,
        `connected again since ${isoTime(connection.openedAt)}, from ${connection.address}`,
      ],
      fix: 'Have the client publish its online state to that topic, retained, after every connect.',
    }
  })
}

/** Finds topics that only `#` matches, and that another filter would match but for a small mistake. */
export async function checkNearMisses(context: CheckContext): Promise<void> {
  const { present, since, slices, findings } = context
  const unmatched: TopicState[] = []
  await slices.each(present.topics(), (entry) => {
    if (entry.lastAt < since || topicFault(entry.name) !== undefined) return
    if (present.filters.matching(Topic.of(entry.name)).every(({ filter }) => filter === '#')) unmatched.push(entry)
  })
  const search = new NearMisses(present.filters, slices)
  for (const entry of await slices.sort(unmatched, (one, other) => other.count - one.count, MAX_SEARCHED)) {
    const miss = (await search.of(entry.name, TYPO_BREADTH)).find((each) => isLikelyMistake(context, entry, each))
    if (miss === undefined) continue
    findings.add('near-miss', { count: entry.count, lastAt: entry.lastAt }, () => ({
      summary: `The topic ${entry.name} just misses the filter ${miss.subscribers.filter}`,
      evidence: [
        ...miss.differences.map(({ words }) => words),
        `published by ${nameOf(entry.origin)}`,
        `not delivered to ${subscriberNames(miss.subscribers)}`,
      ],
      fix: `Publish to ${miss.meant}, or correct the filter.`,
    }))
  }
}

/** A typo counts only within a long word: `get` and `set`, or `pump-a` and `pump-b`, differ on purpose. */
function isMisspelt({ levels: [ours, theirs] = ['', ''] }: Difference): boolean {
  const [one, other] = [ours, theirs].map((level) => level.split(/\P{L}+|(?=\p{Lu})/u))
  const longWords = one.every(
    (describe, at) => describe === other[at] || Math.min(describe.length, other[at]?.length ?? 0) >= 5,
  )
  return longWords && ours.replace(/\p{L}/gu, '') === theirs.replace(/\p{L}/gu, '')
}

/** Stricter than route-test, which is asked about one topic and can afford to guess. */
function isLikelyMistake({ present }: CheckContext, entry: TopicState, { differences, meant }: NearMiss): boolean {
  if (differences.some(isDeliberate) || topicFault(meant) !== undefined) return false
  const right = present.topicNamed(meant)
  const typo = differences.find(({ kind }) => kind === 'typo')
  if (typo) return right === undefined && entry.count >= TYPO_REPEATS && isMisspelt(typo)
  const corrected =
    right !== undefined && right.lastAt >= entry.lastAt && right.origin.clientId === entry.origin.clientId
  return !corrected
}
