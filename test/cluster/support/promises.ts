// Checks the guarantees of docs/cluster.md against what roaming clients saw. Each function returns a list of
// violations.

/** `members` is one subscriber, or a whole shared group. They must get all that was published after their SUBACK. */
export function undelivered(publishers, members) {
  const since = Math.min(...members.map(({ subscribedAt }) => subscribedAt))
  const received = new Set(members.flatMap(({ received }) => received))
  return publishers
    .flatMap(({ sent }) => sent)
    .filter(({ topic }) => members[0].filter.endsWith('#') || members[0].filter.endsWith(topic))
    .filter(({ acknowledged, sentAt, payload }) => acknowledged && sentAt > since && payload && !received.has(payload))
    .map(({ payload }) => `${namesOf(members)} never got "${payload}"`)
}

export function repeatedAtQos2(publishers, members) {
  return repeated(publishers, members, ({ qos }) => qos === 2, 'at QoS 2')
}

/** For a subscriber that has had one unbroken connection: at QoS 1 too, only a publisher may repeat a message. */
export function queuedTwice(publishers, subscriber) {
  return repeated(publishers, [subscriber], ({ resent }) => !resent, 'from its queue')
}

function repeated(publishers, members, isOnce, how) {
  const once = new Set(publishers.flatMap(({ sent }) => sent.filter(isOnce).map(({ payload }) => payload)))
  const seen = new Set()
  return members
    .flatMap(({ received }) => received)
    .filter((payload) => payload && once.has(payload) && seen.size === seen.add(payload).size)
    .map((payload) => `${namesOf(members)} got "${payload}" twice ${how}`)
}

/** Only a message's first arrival counts, as QoS 1 may repeat. */
export function outOfOrder(publishers, { clientId, received, subscribedAt }) {
  const arrivals = new Map([...new Set(received)].map((payload, index) => [payload, index]))
  return publishers.flatMap(({ sent }) =>
    sent
      .filter(({ acknowledged, payload, sentAt }) => acknowledged && payload && sentAt > subscribedAt)
      .filter(({ payload }, index, all) => arrivals.get(payload) < arrivals.get(all[index - 1]?.payload))
      .map(
        ({ payload, sentAt }) =>
          `${clientId} got "${payload}", sent at ${Math.round(sentAt)} ms, before an earlier message`,
      ),
  )
}

export function lostSessions(clients) {
  return clients.filter(({ lostSession }) => lostSession).map(({ clientId }) => `${clientId} lost its session`)
}

/** `payloads`: what each node retains for the topic, or '' for nothing. Of two writes that overlap, either may win. */
export function wrongRetained(publishers, topic, payloads) {
  const [kept] = payloads
  if (payloads.some((payload) => payload !== kept)) return [`the nodes retain ${JSON.stringify(payloads)} on ${topic}`]
  const writes = publishers.flatMap(({ sent }) => sent).filter((write) => write.retain && write.topic === topic)
  const replaced = ({ answeredAt }) => writes.some(({ acknowledged, sentAt }) => acknowledged && sentAt > answeredAt)
  const possible = [{ payload: '', answeredAt: -Infinity }, ...writes].filter((write) => !replaced(write))
  return possible.some(({ payload }) => payload === kept) ? [] : [`${topic} retains "${kept}", which was replaced`]
}

const namesOf = (members) => members.map(({ clientId }) => clientId).join(' and ')
