import { matches, parsePassword } from '../../src/auth/password.js'
import { createAccess } from '../../src/auth/rules.js'
import { configFrom } from '../../src/config/load.js'

export const accessOf = (input, previous) => createAccess(configFrom(input), previous)

export const peerOf = (peer) => ({
  address: '127.0.0.1',
  port: 1,
  listener: 'tcp://127.0.0.1:1',
  loopback: true,
  ...peer,
})

export const logIn = (access, username, password, peer, abandoned = () => false) =>
  access.login(
    {
      clientId: 'c',
      username,
      password: password === undefined ? undefined : Buffer.from(password),
      peer: peerOf(peer),
    },
    abandoned,
  )

/** The user name or kind that a login gave, or why it was refused. */
export async function outcomeOf(...attempt) {
  const { identity, refused } = await logIn(...attempt)
  return refused ?? identity.username ?? identity.kind
}

export const verifyPassword = async (password, stored) => matches(parsePassword(stored), Buffer.from(password))
