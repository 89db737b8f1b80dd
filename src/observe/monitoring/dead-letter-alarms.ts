import type { DeadLetters } from '../../broker/index.js'
import { andMore } from '../../text/phrases.js'
import type { Alarms } from './alarms.js'

export const DEAD_LETTERS_ALARM = 'dead_letters'
const LOSS_ALARM = 'messages_lost'
const MAX_NAMED = 3

export const deadLettersFix = (flags = ''): string =>
  `See them with \`hubctl dead-letters list${flags}\`. Fix the cause and run \`hubctl dead-letters retry${flags}\`, or export or delete them.`

/** A running bridge would send new messages as soon as the cause is fixed, ahead of its dead letters. */
export const bridgeDeadLettersFix = (bridge: string, flags = ''): string =>
  `See them with \`hubctl dead-letters list${flags}\`. To keep their order, run \`hubctl bridges stop ${bridge}\`, fix the cause, then run \`hubctl dead-letters retry${flags}\` and \`hubctl bridges start ${bridge}\`. Or export or delete them.`

/** Both alarms reflect stored state, so they last until an operator retries or deletes it. */
export function updateDeadLetterAlarms({ queues, count }: DeadLetters, alarms: Alarms): void {
  const recipients = new Set<string>()
  const bridges = new Set<string>()
  const losses: string[] = []
  for (const { deadLetters, deliveryQueue } of queues) {
    const { clientId, bridge, reason, detail, lost } = deadLetters
    if (reason === 'lost') losses.push(lost ? `${detail} (${lost})` : `${detail}`)
    if (deliveryQueue.queued.length === 0) continue
    recipients.add(clientId)
    if (bridge !== undefined) bridges.add(bridge)
  }
  if (count === 0) alarms.clear(DEAD_LETTERS_ALARM)
  else {
    alarms.raise(DEAD_LETTERS_ALARM, {
      severity: 'warning',
      title: 'Acknowledged messages could not be delivered',
      summary: `${count === 1 ? '1 dead letter is' : `${count} dead letters are`} kept, for ${andMore([...recipients].slice(0, MAX_NAMED), recipients.size)}`,
      fix: bridges.size === 0 ? deadLettersFix() : bridgeDeadLettersFix(bridges.size === 1 ? [...bridges][0] : 'NAME'),
    })
  }
  if (losses.length === 0) alarms.clear(LOSS_ALARM)
  else {
    alarms.raise(LOSS_ALARM, {
      severity: 'critical',
      title: 'Stored data was lost',
      summary: andMore(losses.slice(0, MAX_NAMED), losses.length),
      fix: 'Look in the log for the cause. `hubctl dead-letters delete --losses` clears this alarm.',
    })
  }
}
