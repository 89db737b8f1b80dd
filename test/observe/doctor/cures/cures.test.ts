import { expect, test } from 'vitest'
import { FINDING_CODES } from '../../../../src/observe/doctor/findings.js'
import { ACCESS_CURES } from './access.js'
import { CONNECTION_CURES } from './connections.js'
import { MESSAGE_CURES } from './messages.js'
import { expectCure } from './scene.js'

const CURES = [...ACCESS_CURES, ...CONNECTION_CURES, ...MESSAGE_CURES]
const IN_PROCESSES_TEST = [
  'broker-stopped',
  'unclean-restart',
  'broker-unreachable',
  'closed-by-broker',
  'not-delivered',
]
/** These take a cluster. test/cluster/operations/doctor.test.ts cures the first. */
const OF_A_CLUSTER = ['config-drift', 'nats-unsafe', 'node-silent']

test.each(CURES.map((cure) => [cure.name ? `${cure.code} (${cure.name})` : cure.code, cure]))(
  'the fix for %s cures it',
  (_name, cure) => expectCure(cure),
)

test('a new finding needs a cure here', () => {
  expect(FINDING_CODES.filter((code) => !CURES.some((cure) => cure.code === code)).sort()).toEqual(
    [...IN_PROCESSES_TEST, ...OF_A_CLUSTER].sort(),
  )
})
