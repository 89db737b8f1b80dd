// The tests of delivery.test.ts, against the core alone on a fake clock.

import { startBareBroker } from '../support/bare-broker.js'
import { deliveryTests } from './delivery/all.js'

deliveryTests(async (config) => {
  const { port, skip } = await startBareBroker(config)
  return { publisherPort: port, subscriberPort: port, skip }
})
