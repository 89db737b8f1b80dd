import { writeFileSync } from 'node:fs'
import { UserError } from '../text/user-error.js'
import { systemCause } from './formats/text-file.js'

export const STARTER_CONFIG = `# After a change, run \`hubctl validate-config\`, then \`hubctl reload\`.

# Only this machine can connect. To serve the network, add principals below and listen on tcp://0.0.0.0:1883.
listen:
  - tcp://127.0.0.1:1883

# While there are no principals, any client on this machine may use any topic.
# With them, a client must log in, and may do only what it is permitted. %c is its client id.
# principals:
#   - username: sensor
#     password: '$scrypt$...' # from \`hubctl hash-password\`
#     permissions:
#       - {action: pub, permit: ['plant/%c/#']}
#       - {action: sub, permit: ['cmd/%c/#', 'all/#']}

# A route copies messages to another topic. {1} is what the first wildcard matched.
# subscriptions:
#   - {source: {topic: 'plant/+/alarm'}, target: {topic: 'all/alarms/{1}'}}
`

/** Never overwrites. Only its owner can read the file, since it will hold password hashes. */
export function writeNewConfig(file: string, text: string): void {
  try {
    writeFileSync(file, text, { flag: 'wx', mode: 0o600 })
  } catch (error) {
    throw new UserError(`cannot create ${file}: ${systemCause(error)}`, 'Name another file: hubctl init FILE.')
  }
}
