import { DEAD_LETTER_REASONS } from '../../../broker/model/dead-letter.js'
import { bridgeDeadLettersFix, deadLettersFix } from '../../monitoring/dead-letter-alarms.js'
import { listed, shellWord } from '../findings.js'
import type { BrokerCheckContext } from './context.js'

/** Dead letters are reported for as long as they are kept, however old they are. */
export async function checkDeadLetters({ broker, slices, findings }: BrokerCheckContext): Promise<void> {
  await slices.each(broker.deadLetters.queues, ({ deadLetters, identity, deliveryQueue, createdAt }) => {
    const { clientId, bridge, reason, detail } = deadLetters
    const count = deliveryQueue.queued.length
    if (count === 0) return
    const flags = ` --client ${shellWord(clientId)}`
    findings.add('dead-letters', { count, firstAt: createdAt }, () => ({
      summary: `Messages for ${clientId} are kept as dead letters: ${DEAD_LETTER_REASONS[reason]}`,
      evidence: [listed('user', [identity.username]), detail],
      fix: bridge === undefined ? deadLettersFix(flags) : bridgeDeadLettersFix(bridge, flags),
    }))
  })
}
