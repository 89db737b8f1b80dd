import { startHub } from '../support/hub.js'
import { deliveryTests } from './delivery/all.js'

// A clause is of MQTT 5.0 unless its name says otherwise.

async function oneNode(config) {
  const { port, skip } = await startHub(config)
  return { publisherPort: port, subscriberPort: port, skip }
}

deliveryTests(oneNode)
