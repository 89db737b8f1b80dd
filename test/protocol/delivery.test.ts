import { describe } from 'vitest'
import { startHub } from '../support/hub.js'
import { optionTests } from './delivery/options.js'
import { propertyTests } from './delivery/properties.js'
import { qosTests } from './delivery/qos.js'
import { retainedTests } from './delivery/retained.js'
import { routeTests } from './delivery/routes.js'
import { sessionTests, takeoverTests } from './delivery/sessions.js'
import { sharedTests } from './delivery/shared.js'
import { willTests } from './delivery/wills.js'

// A clause is of MQTT 5.0 unless its name says otherwise.

async function oneNode(config) {
  const { port, skip } = await startHub(config)
  return { publisherPort: port, subscriberPort: port, skip }
}

describe('QoS and matching', () => qosTests(oneNode))
describe('retained messages', () => retainedTests(oneNode))
describe('wills', () => willTests(oneNode))
describe('sessions', () => sessionTests(oneNode))
describe('takeover', () => takeoverTests(oneNode))
describe('shared subscriptions', () => sharedTests(oneNode))
describe('subscription options', () => optionTests(oneNode))
describe('properties', () => propertyTests(oneNode))
describe('routes', () => routeTests(oneNode))
