import { noInput } from './fields.js'
import { describeApi } from './openapi.js'
import { type Operation, operation } from './operation.js'
import { bans } from './operations/access/bans.js'
import { registrySync } from './operations/access/change.js'
import { userSessions } from './operations/access/user-sessions.js'
import { users } from './operations/access/users.js'
import { bridges } from './operations/bridges.js'
import { broker } from './operations/broker.js'
import { cluster } from './operations/cluster.js'
import { clusterBackup } from './operations/cluster-backup.js'
import { debug } from './operations/debug.js'
import { inspect } from './operations/inspect.js'
import { listeners } from './operations/listeners.js'
import { deadLetters } from './operations/messages/dead-letters.js'
import { payloads } from './operations/messages/payloads.js'
import { retained } from './operations/messages/retained.js'
import { topics } from './operations/messages/topics.js'
import { monitoring } from './operations/monitoring.js'
import { plugins } from './operations/plugins.js'
import { clients } from './operations/sessions/clients.js'
import { sessionQueue } from './operations/sessions/queue.js'
import { sessions } from './operations/sessions/sessions.js'
import { subscriptions } from './operations/sessions/subscriptions.js'
import { trie } from './operations/trie.js'
import { trieMatch } from './operations/trie-match.js'

/** Every operation, by name. The server's routes, the client's types and the OpenAPI description follow from this. */
export const operations = {
  ...broker,
  ...clients,
  ...sessions,
  ...sessionQueue,
  ...subscriptions,
  ...trie,
  ...trieMatch,
  ...topics,
  ...retained,
  ...payloads,
  ...deadLetters,
  ...users,
  ...userSessions,
  ...bans,
  ...registrySync,
  ...listeners,
  ...inspect,
  ...monitoring,
  ...debug,
  ...plugins,
  ...bridges,
  ...cluster,
  ...clusterBackup,
  openapi: operation({
    method: 'GET',
    path: '/v1/openapi.json',
    summary: 'This API, described in OpenAPI 3.1',
    input: noInput,
    run: (): object => describeApi(operations),
  }),
} satisfies Record<string, Operation>

declare module './client/operation-types.js' {
  interface OperationRegistry {
    operations: typeof operations
  }
}
