import { connect } from '../../support/raw-client.js'

/**
 * A publisher's side and a subscriber's side, which may be two nodes of a cluster.
 * `start(config)` gives `{ publisherPort, subscriberPort, skip }`.
 */
export async function scene(start, config = {}) {
  const { publisherPort, subscriberPort, skip } = await start(config)
  const publisher = await connect(publisherPort)
  let markers = 0
  return {
    publisher,
    skip,
    asPublisher: (options?) => connect(publisherPort, options),
    asSubscriber: (options?) => connect(subscriberPort, options),
    async subscribed(filter, qos = 1, options = {}) {
      const subscriber = await connect(subscriberPort, options)
      await subscriber.subscribe(filter, qos)
      return subscriber
    },
    /** Takes and acknowledges all that reaches the subscriber before a marker published now. */
    async collect(subscriber) {
      const marker = `marker/${++markers}`
      await subscriber.subscribe(marker)
      await publisher.publish(marker, '')
      const messages = []
      while (messages.at(-1)?.topic !== marker) messages.push(...(await subscriber.receive()))
      return messages.filter(({ topic }) => !topic.startsWith('marker/'))
    },
  }
}
