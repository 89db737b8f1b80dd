import { startHub } from '../support/hub.js'
import { deliveryTests } from './delivery/all.js'

// Clause numbers refer to MQTT 5.0 unless marked otherwise.

async function oneNode(config) {
  const { port, skip } = await startHub(config)
  return { publisherPort: port, subscriberPort: port, skip }
}

deliveryTests(oneNode)
