import { BoundedCache } from '../../../pacing/bounded-cache.js'
import { metricOf } from '../../../payload/sparkplug/model.js'
import { filterOf, nodeName, ownerName, type SparkplugTopic } from '../../../payload/sparkplug/topic.js'
import { type GapScope, KnownGaps } from '../../source/known-gaps.js'
import type { SparkplugEvent } from '../../sparkplug/events.js'
import { type Endpoint, isSameConnection, SparkplugNetwork } from '../../sparkplug/network.js'
import type { TraceLine } from '../../trace/lines.js'

const MAX_FAULTS = 50_000
const STORM = { births: 5, ms: 5 * 60_000 }
const STALE_CAUSES = {
  death: 'it has sent no birth since its death',
  rebirth: "it has sent no DBIRTH since its node's NBIRTH",
  disconnect: 'it has sent no birth since it reconnected',
}

export interface Fault {
  kind: 'no-birth' | 'alias' | 'sequence' | 'will' | 'rebirths'
  /** The node or device. */
  subject: string
  detail: string
  clientId: string | undefined
  at: number
  /** It holds only if the source has all of the sender's messages from this time to `at`. */
  needsFrom?: number
}

/** What is remembered of a node between its messages. */
interface Course {
  last?: { seq: number; at: number }
  births: number[]
  /** Who last asked for a rebirth, and when. */
  request?: { by: string | undefined; at: number }
}

export interface SourceKnowledge {
  /** Whether the log of births would have any birth that this node had published to the source. */
  logsBirthsOf(topic: SparkplugTopic): boolean
  /** Whether a filter may have left out some of a node's topics. */
  filtered: boolean
}

/** Holds a stream of Sparkplug events to the specification's rules. */
export class SparkplugFaults {
  readonly network = new SparkplugNetwork(false)
  private readonly gaps = new KnownGaps()
  private readonly found: (Fault & GapScope)[] = []
  private readonly courses = new BoundedCache<string, Course>()
  private readonly connects = new BoundedCache<string | undefined, number>()

  constructor(private readonly knowledge: SourceKnowledge) {}

  /** Those that no gap can explain. */
  list(): Fault[] {
    return this.found.filter(
      (fault) => fault.needsFrom === undefined || this.gaps.within(fault, fault.needsFrom, fault.at).length === 0,
    )
  }

  take(event: SparkplugEvent | TraceLine): void {
    if (event.type === 'gap') this.gaps.add(event)
    else if (event.type === 'connected') this.connects.set(event.clientId, Date.parse(event.time))
    else if (event.type === 'sparkplug-event') {
      // A route may copy only some of a node's topics.
      if (event.from?.kind === 'route' || event.message?.parent !== undefined) return
      this.check(event)
    }
    this.network.take(event)
  }

  private check(event: SparkplugEvent): void {
    const { topic, payload, message, at } = event
    const course = this.courses.get(nodeName(topic)) ?? { births: [] }
    this.courses.set(nodeName(topic), course)
    if (topic.kind === 'CMD') {
      if (payload && metricOf(payload, 'Node Control/Rebirth') === true)
        course.request = { by: event.from?.clientId, at }
      return
    }
    this.checkSequence(event, course)
    if (message === undefined) return
    if (topic.kind === 'DATA') this.checkData(event)
    else if (topic.device === undefined && topic.kind === 'BIRTH') this.checkRebirths(event, course)
    else if (topic.device === undefined) this.checkDeath(event)
  }

  private checkSequence(event: SparkplugEvent, course: Course): void {
    const { topic, payload, message, at } = event
    const { last } = course
    const ofNode = topic.device === undefined
    const seq =
      message && typeof payload?.seq === 'number' && !(ofNode && topic.kind === 'DEATH') ? payload.seq : undefined
    course.last = seq === undefined ? undefined : { seq, at }
    if (last === undefined || seq === undefined || (ofNode && topic.kind === 'BIRTH') || seq === (last.seq + 1) % 256)
      return
    if (this.knowledge.filtered && this.network.nodes.get(nodeName(topic))?.birth === undefined) return
    this.add(event, 'sequence', `${seq} followed ${last.seq}`, last.at, nodeName(topic))
  }

  private checkData(event: SparkplugEvent): void {
    const { topic, payload } = event
    if (payload === undefined) return
    const endpoint = this.network.find(topic)
    const lacking = this.whyNoBirth(event, endpoint)
    if (lacking) return this.add(event, 'no-birth', ...lacking)
    if (endpoint?.birth === undefined || !endpoint.birth.decoded) return
    const unknown = payload.metrics.find(({ name, alias }) => name === undefined && alias !== undefined)
    if (unknown) this.add(event, 'alias', String(unknown.alias), this.needs(event, endpoint.birth.at))
  }

  /** The reason, and the time from which the source must be whole for it to hold. */
  private whyNoBirth(event: SparkplugEvent, endpoint: Endpoint | undefined): [string, number | undefined] | undefined {
    const { topic, from } = event
    const { birth } = this.network.nodes.get(nodeName(topic)) ?? {}
    const { stale } = endpoint ?? {}
    // A bridge that reconnects carries on with its nodes' data. A node must begin each connection with its births.
    const relayed = birth?.from !== undefined && this.network.relaysOthers(birth.from)
    const connectedAt = (from?.kind === 'client' && !relayed && this.connects.get(from.clientId)) || 0
    const since = (time: number): number | undefined => this.needs(event, Math.max(time, connectedAt))
    if (stale && !(stale.cause === 'disconnect' && relayed)) return [STALE_CAUSES[stale.cause], since(stale.at)]
    if (birth === undefined)
      return endpoint?.birth || since(0) === 0 ? undefined : ['it has sent no birth since it connected', since(0)]
    const sameClient = birth.from?.address !== undefined && from?.clientId === birth.from.clientId
    if (sameClient && !relayed && !isSameConnection(birth.from, from)) return [STALE_CAUSES.disconnect, since(birth.at)]
    return endpoint?.birth ? undefined : [STALE_CAUSES.rebirth, since(birth.at)]
  }

  /** The log of births has no gaps, so where it applies, nothing is needed of the trace. */
  private needs({ topic, from }: SparkplugEvent, time: number): number | undefined {
    return from?.kind === 'client' && this.knowledge.logsBirthsOf(topic) ? undefined : time
  }

  private checkRebirths(event: SparkplugEvent, course: Course): void {
    const { at } = event
    course.births = [...course.births.filter((time) => at - time <= STORM.ms), at].slice(-STORM.births)
    if (course.births.length < STORM.births) return
    const asked = course.request && course.request.at >= course.births[STORM.births - 2] ? course.request : undefined
    const same = isSameConnection(this.network.find(event.topic)?.birth?.from, event.from)
    const cause = asked
      ? `${asked.by ?? 'a host'} asked for it`
      : same
        ? 'nobody asked for it'
        : 'the node connected anew'
    this.add(event, 'rebirths', cause)
  }

  /** For a source that does not see wills until they are published. */
  private checkDeath(event: SparkplugEvent): void {
    const { birth } = this.network.find(event.topic) ?? {}
    const bdSeq = event.payload && metricOf(event.payload, 'bdSeq')
    if (birth?.bdSeq === undefined || birth.from?.will !== undefined || event.from?.kind !== 'will' || !event.payload)
      return
    if (isSameConnection(birth.from, event.from) && bdSeq !== birth.bdSeq)
      this.add(event, 'will', bdSeqText(bdSeq, birth.bdSeq))
  }

  private add(
    { topic, at, from }: SparkplugEvent,
    kind: Fault['kind'],
    detail: string,
    needsFrom?: number,
    subject = ownerName(topic),
  ): void {
    if (this.found.length >= MAX_FAULTS) this.found.splice(0, MAX_FAULTS / 2)
    this.found.push({ kind, subject, detail, clientId: from?.clientId, topics: filterOf(topic), at, needsFrom })
  }
}

export const bdSeqText = (ofWill: unknown, ofBirth: unknown): string =>
  `its will has ${ofWill === undefined ? 'no bdSeq' : `bdSeq ${ofWill}`}, and its birth ${ofBirth === undefined ? 'none' : ofBirth}`
