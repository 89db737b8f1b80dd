import { setTimeout as sleep } from 'node:timers/promises'
import { z } from 'zod/v3'
import type { Credentials, Identity, Login } from '../auth/access.js'
import { MAX_WAITING } from '../auth/password-checker.js'
import { visitorOf } from '../auth/password-logins.js'
import { LoginThrottle } from '../auth/throttle.js'
import type { Broker } from '../broker/index.js'
import { writtenRules } from '../config/schema/normalise.js'
import { mqttName, permitFilter } from '../config/schema/values.js'
import { UserError } from '../text/user-error.js'
import { Deadline, type Hook, refusalText } from './hook.js'

type LoginHook = Hook<'client.authenticate'>

const filters = z.array(permitFilter).default([])
const grantSchema = z
  .strictObject({
    username: mqttName.optional(),
    principal: z.string().optional(),
    expiresAt: z.union([z.date(), z.number().finite()]).optional(),
    permissions: z.array(z.strictObject({ action: z.enum(['pub', 'sub']), permit: filters, deny: filters })).optional(),
  })
  .refine(({ principal, permissions }) => !principal || !permissions, 'give principal or permissions, not both')

/** Runs the `client.authenticate` hooks, with the same throttling and checks as logins against the config. */
export class Logins {
  private readonly throttle = new LoginThrottle()
  /** Counted separately, so that an attacker's delayed attempts cannot use up the limit for other clients. */
  private readonly waiting = { delayed: 0, prompt: 0 }

  constructor(private readonly broker: Broker) {}

  async check(hooks: LoginHook[], credentials: Credentials, builtIn: () => Login | Promise<Login>): Promise<Login> {
    const delay = this.throttle.delayFor(visitorOf(credentials))
    const line = delay > 0 ? 'delayed' : 'prompt'
    if (this.waiting[line] >= MAX_WAITING) return { refused: 'busy', why: 'too many logins are waiting for a plugin' }
    this.waiting[line]++
    if (delay > 0) await sleep(delay, undefined, { ref: false })
    const login = await this.ask(hooks, credentials)
    this.waiting[line]--
    return login ?? builtIn()
  }

  private async ask(hooks: LoginHook[], credentials: Credentials): Promise<Login | undefined> {
    const { clientId, username, password, peer } = credentials
    const deadline = new Deadline(this.broker.config.hooks.timeout)
    let granted: { by: LoginHook; identity: Identity } | undefined
    for (const hook of hooks) {
      let outcome = await hook.callAsync(deadline, {
        clientId,
        username,
        password: password?.toString(),
        passwordBytes: password && Buffer.from(password),
        address: peer.address,
        port: peer.port,
        listener: peer.listener,
        origin: peer.foreignOrigin,
        certificate: peer.certificate && { ...peer.certificate },
        accepted: granted !== undefined,
      })
      if (outcome === undefined) continue
      if ('value' in outcome && outcome.value === false) outcome = { stop: 'no reason given' }
      if ('value' in outcome) {
        try {
          granted = { by: hook, identity: this.identityOf(hook, outcome.value, credentials) }
          continue
        } catch (error) {
          outcome = hook.fail(error)
        }
      }
      if ('stop' in outcome) this.throttle.failed(visitorOf(credentials))
      // If the hook failed, report "unavailable", so that a device retries instead of concluding that its password is
      // wrong.
      const refused = 'stop' in outcome ? 'bad-credentials' : 'unavailable'
      return { refused, why: `plugin ${hook.owner.name}: ${refusalText(outcome)}` }
    }
    if (granted) this.throttle.succeeded(visitorOf(credentials))
    return granted && this.admit(granted.by, granted.identity, credentials)
  }

  private identityOf({ owner }: LoginHook, value: unknown, credentials: Credentials): Identity {
    const { data, error } = grantSchema.safeParse(value === true ? {} : value)
    if (error) {
      const [{ path, message }] = error.issues
      throw new UserError(`its ${['value', ...path].join('.')} is not valid: ${message}`)
    }
    const { username = credentials.username || undefined, principal, permissions, expiresAt } = data
    const rules = permissions && writtenRules({ permissions }, []).map(({ rule }) => rule)
    return { kind: 'plugin', plugin: owner.name, username, principal, rules, expiresAt: expiresAt?.valueOf() }
  }

  private admit(hook: LoginHook, identity: Identity, { clientId, password, peer }: Credentials): Login {
    const { access } = this.broker
    const refuse = (why: string, refused: 'not-authorized' | 'unavailable'): Login => ({
      refused,
      why: `plugin ${hook.owner.name} let it in, but ${why}`,
    })
    if (!hook.owner.active) return refuse('was unloaded meanwhile', 'unavailable')
    if (identity.principal !== undefined && access.permitsOf(identity, clientId) === undefined)
      return refuse(hook.fail(`there is no principal ${identity.principal}`).failed, 'not-authorized')
    // Any web page can connect with the browser's address and certificate, so those prove nothing.
    if (peer.foreignOrigin !== undefined && !password?.length)
      return refuse(
        `a web page from ${peer.foreignOrigin} needs a password, or must be listed in origins`,
        'not-authorized',
      )
    const barred = access.revoked(identity, peer, access)
    return barred === undefined ? { identity } : refuse(barred, 'not-authorized')
  }
}
