import type { QoS } from '../../mqtt/packet.js'
import type { Topic } from '../../topics/topic.js'
import type { Subscription } from './subscription.js'

/** How many busy members are skipped in search of one that can take a message at once. */
const MAX_SKIPPED = 16

/** The subscribers to one `$share/GROUP/FILTER`, who take its messages in turn. */
export class SharedGroup {
  /** Online members come first. */
  readonly members: Subscription[] = []
  private online = 0
  private next = 0

  add(member: Subscription): void {
    member.index = this.members.push(member) - 1
    this.update(member)
  }

  remove(member: Subscription): void {
    if (member.index < this.online) this.swap(member, --this.online)
    this.swap(member, this.members.length - 1)
    this.members.pop()
  }

  /** Call when the member's session goes online or offline. */
  update(member: Subscription): void {
    const isOnline = member.session.online
    if (isOnline && member.index >= this.online) this.swap(member, this.online++)
    else if (!isOnline && member.index < this.online) this.swap(member, --this.online)
  }

  /**
   * Prefers a member that can take the message now, then an online one, then an offline one, then one with no permit.
   * With no topic, the permit is left to be checked when the message leaves the queue.
   */
  choose(topic: Topic | undefined, qos: QoS): Subscription {
    const { members, online } = this
    let busy: Subscription | undefined
    for (let step = 0; step < online && (busy === undefined || step < MAX_SKIPPED); step++) {
      const member = members[(this.next + step) % online]
      if (!permitted(member, topic)) continue
      const { deliveryQueue } = member.session
      if (deliveryQueue.queued.length === 0 && deliveryQueue.canSend(member.qos === 0 ? 0 : qos)) return member
      if (busy === undefined || deliveryQueue.queued.length < busy.session.deliveryQueue.queued.length) busy = member
    }
    if (busy !== undefined) return busy
    const offline = members.length - online
    for (let step = 0; step < offline; step++) {
      const member = members[online + ((this.next + step) % offline)]
      if (permitted(member, topic)) return member
    }
    return members.find(({ session }) => !session.ended) ?? members[0]
  }

  chosen(member: Subscription): void {
    this.next = member.index + 1 - (member.index < this.online ? 0 : this.online)
  }

  private swap(member: Subscription, index: number): void {
    const other = this.members[index]
    other.index = member.index
    this.members[other.index] = other
    member.index = index
    this.members[index] = member
  }
}

function permitted({ guarded, session }: Subscription, topic: Topic | undefined): boolean {
  return !session.ended && (!guarded || (topic !== undefined && session.permits.mayReceive(topic)))
}
