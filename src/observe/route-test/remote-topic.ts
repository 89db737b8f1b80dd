import { BridgeDirection } from '../../bridge/relay/direction.js'
import { TargetTopics } from '../../config/checks/target-topics.js'
import type { BridgeConfig, Config } from '../../config/config.js'
import { Topic } from '../../topics/topic.js'

/** A dry run asks once for each recorded message. */
const compiled = new WeakMap<BridgeConfig, BridgeDirection>()

/**
 * The topic that a message gets at a bridge's other broker, and the pattern of all that its rule sends. Undefined if
 * the topic stays the same, or this node's config lacks the bridge.
 */
export function remoteTopicOf(
  { bridges }: Config,
  name: string | undefined,
  topic: string,
): { topic: string; pattern: string } | undefined {
  const bridge = bridges.find((each) => each.name === name)
  if (bridge === undefined) return undefined
  const direction = compiled.get(bridge) ?? new BridgeDirection(bridge.out, '')
  compiled.set(bridge, direction)
  const mapping = direction.mappingOf(Topic.of(topic))
  if (mapping === undefined || mapping.topic === topic) return undefined
  return { topic: mapping.topic, pattern: TargetTopics.ofBridge(bridge.out[mapping.index]).pattern }
}
