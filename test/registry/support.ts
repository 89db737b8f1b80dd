import { attempt } from '../support/raw-client.js'

const both = (permit) => ['pub', 'sub'].map((action) => ({ action, permit }))

export const roles = { device: { permissions: both(['dev/%u/#']) }, operator: { permissions: both(['#']) } }

/** The fields of CONNECT for what `users.add` returns. */
export const loginOf = ({ username, password }) => ({ username, password: Buffer.from(password) })

/** The reason code of a login, whose connection is then closed. */
export async function codeOf({ port }, options = {}) {
  const client = await attempt(port, options)
  await client.hangUp()
  return client.connack.reasonCode ?? client.connack.returnCode
}
