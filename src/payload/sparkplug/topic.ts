import { hashLevel, levelKey, type Topic } from '../../topics/topic.js'

export const NAMESPACE = 'spBv1.0'

/** A bridge or route may have put levels in front. */
const TOPIC = /^((?:.*\/)?)spBv1\.0\/([^/]+)\/([ND])(BIRTH|DEATH|DATA|CMD)\/([^/]+)(?:\/([^/]+))?$/s
const HOST_STATE = /(^|\/)spBv1\.0\/STATE\/[^/]+$/

export interface SparkplugTopic {
  /** The levels before the namespace, with their last slash. */
  prefix: string
  group: string
  kind: 'BIRTH' | 'DEATH' | 'DATA' | 'CMD'
  node: string
  device?: string
}

export function parseSparkplugTopic(topic: string): SparkplugTopic | undefined {
  const match = topic.includes(NAMESPACE) ? TOPIC.exec(topic) : null
  if (match === null) return undefined
  const [, prefix, group, level, kind, node, device] = match
  if ((level === 'D') !== (device !== undefined)) return undefined
  return { prefix, group, kind: kind as SparkplugTopic['kind'], node, device }
}

/** A host's state is JSON, unlike the rest of the namespace. */
export const isHostState = (topic: string): boolean => HOST_STATE.test(topic)

/** Such as `Plant/Line1`. */
export const nodeName = ({ prefix, group, node }: SparkplugTopic): string => `${prefix}${group}/${node}`

/** The node, or its device: such as `Plant/Line1/Press`. */
export const ownerName = (topic: SparkplugTopic): string =>
  topic.device === undefined ? nodeName(topic) : `${nodeName(topic)}/${topic.device}`

/** The filter for every kind of message of a device or, with none, of a node and its devices. */
export const filterOf = ({ prefix, group, node }: SparkplugTopic, device = '#'): string =>
  `${prefix}${NAMESPACE}/${group}/+/${node}/${device}`

const NAMESPACE_HASH = hashLevel(levelKey(NAMESPACE))
const TYPE_HASHES = ['NBIRTH', 'DBIRTH', 'NDEATH', 'DDEATH'].map((type) => hashLevel(levelKey(type)))

const beginsAt = (topic: Topic, level: number): boolean =>
  level >= 0 && topic.levelHash(level) === NAMESPACE_HASH && TYPE_HASHES.includes(topic.levelHash(level + 2))

/** For the message's way, so it only compares hashes. A node's topic has four levels, and a device's five. */
export const mayBeBirthOrDeath = (topic: Topic): boolean =>
  beginsAt(topic, topic.levels - 4) || beginsAt(topic, topic.levels - 5)
