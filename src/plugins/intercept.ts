import { underSys } from '../auth/permits.js'
import { Message } from '../broker/model/message.js'
import type { Interception } from '../broker/ports/hooks.js'
import { UserError } from '../text/user-error.js'
import type { Hook } from './hook.js'
import type { HubMessage } from './types.js'
import { draftOf, viewOfMessage } from './views.js'

/** Runs the `message.publish` hooks. Each gets its own copy of the message, so only what it returns has an effect. */
export function intercept(hooks: Hook<'message.publish'>[], published: Message): Interception[] | undefined {
  let message = published
  let done: Interception[] | undefined
  for (let index = 0; index < hooks.length; index++) {
    const hook = hooks[index]
    const view = viewOfMessage(message)
    const outcome = hook.callSync(view)
    if (outcome === undefined) continue
    const by = hook.owner.name
    let step: Interception | undefined
    if ('stop' in outcome) step = { by, what: outcome.stop, stop: true }
    else if ('failed' in outcome) step = { by, what: `its hook failed and was skipped: ${outcome.failed}` }
    else step = rewrite(hook, message, view, outcome.value)
    if (step === undefined) continue
    done = [...(done ?? []), step]
    if (step.stop) break
    message = step.message ?? message
  }
  return done
}

/** An invalid rewrite drops the message, because the plugin did not want the original delivered. */
function rewrite(
  hook: Hook<'message.publish'>,
  old: Message,
  view: HubMessage,
  value: unknown,
): Interception | undefined {
  const by = hook.owner.name
  try {
    if (typeof value !== 'object' || value === null || value instanceof Uint8Array)
      throw new UserError('The value must be a message, such as { ...message, payload }')
    const message = Message.of(draftOf({ ...view, ...value }), old.origin)
    if (underSys(message.topic) && !underSys(old.topic)) throw new UserError('Only the broker publishes under $SYS')
    const changes = changesBetween(old, message)
    message.id = old.id
    message.receivedAt = old.receivedAt
    return changes.length === 0 ? undefined : { by, what: `changed ${changes.join(', ')}`, message }
  } catch (error) {
    return { by, what: `its rewrite is not valid: ${hook.fail(error).failed}`, stop: true }
  }
}

function changesBetween(old: Message, message: Message): string[] {
  return [
    !message.topic.equals(old.topic) && `the topic to ${message.topic}`,
    !message.payload.equals(old.payload) && 'the payload',
    message.qos !== old.qos && `the QoS to ${message.qos}`,
    message.retain !== old.retain && `retain to ${message.retain}`,
    !message.rawProperties.equals(old.rawProperties) && 'the properties',
  ].filter((change) => change !== false)
}
