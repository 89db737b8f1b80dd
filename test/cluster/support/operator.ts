import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { nkeys } from '@nats-io/transport-node'
import { tempFolder } from '../../support/cli.js'

const encode = (value) => Buffer.from(JSON.stringify(value)).toString('base64url')

function issue(issuer, subject, nats) {
  const claims = { iss: issuer.getPublicKey(), sub: subject.getPublicKey(), nats: { ...nats, version: 2 } }
  const signed = `${encode({ typ: 'JWT', alg: 'ed25519-nkey' })}.${encode(claims)}`
  return `${signed}.${Buffer.from(issuer.sign(Buffer.from(signed))).toString('base64url')}`
}

/** A NATS operator with an account that may use JetStream. `args` make nats-server trust it. */
export function createOperator() {
  const [operator, system, account] = [nkeys.createOperator(), nkeys.createAccount(), nkeys.createAccount()]
  const unlimited = { subs: -1, data: -1, payload: -1 }
  const accountOf = (key, limits) =>
    `${key.getPublicKey()}: ${issue(operator, key, { type: 'account', limits: { ...unlimited, conn: -1, ...limits } })}`
  const file = join(tempFolder(), 'nats.conf')
  writeFileSync(
    file,
    `operator: ${issue(operator, operator, { type: 'operator' })}
    system_account: ${system.getPublicKey()}
    resolver: MEMORY
    resolver_preload: { ${accountOf(system)}, ${accountOf(account, { disk_storage: -1, streams: -1, consumer: -1 })} }`,
  )
  return {
    args: ['-c', file],
    /** The text of a new user's .creds file. */
    credentials() {
      const user = nkeys.createUser()
      const block = (name, text) => `-----BEGIN ${name}-----\n${text}\n------END ${name}------\n`
      const jwt = issue(account, user, { type: 'user', ...unlimited })
      return `${block('NATS USER JWT', jwt)}\n${block('USER NKEY SEED', Buffer.from(user.getSeed()))}`
    },
  }
}
