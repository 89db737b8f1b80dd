import { describe } from 'vitest'
import { optionTests } from './options.js'
import { propertyTests } from './properties.js'
import { qosTests } from './qos.js'
import { retainedTests } from './retained.js'
import { routeTests } from './routes.js'
import { sessionTests, takeoverTests } from './sessions.js'
import { sharedTests } from './shared.js'
import { willTests } from './wills.js'

/** `start` is as for `scene`. */
export function deliveryTests(start) {
  describe('QoS and matching', () => qosTests(start))
  describe('retained messages', () => retainedTests(start))
  describe('wills', () => willTests(start))
  describe('sessions', () => sessionTests(start))
  describe('takeover', () => takeoverTests(start))
  describe('shared subscriptions', () => sharedTests(start))
  describe('subscription options', () => optionTests(start))
  describe('properties', () => propertyTests(start))
  describe('routes', () => routeTests(start))
}
