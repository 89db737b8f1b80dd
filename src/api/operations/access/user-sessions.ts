import { z } from 'zod'
import { changeEach } from '../../change-each.js'
import { askWholeCluster } from '../../cluster/nodes.js'
import { operation } from '../../operation.js'
import { NoAnswer } from '../../protocol.js'

export interface DeletedSessions {
  deleted: number
  subscriptions: number
  /** Those that were queued or unacknowledged. */
  messages: number
}

const input = z.strictObject({
  username: z.string().min(1),
  clientId: z.string().optional().describe('Only this session, if the user has it.'),
  offline: z.boolean().default(false).describe('Spare the clients that are connected.'),
})

export const userSessions = {
  'sessions.delete-of-user': operation({
    method: 'DELETE',
    path: '/v1/users/{username}/sessions',
    summary: "End a user's sessions on every node, which frees their client ids for other users",
    input,
    across: (_context, { given, signal }) => ({
      async run(context): Promise<DeletedSessions> {
        const { answers, unanswered } = await askWholeCluster(context, (api) =>
          api.call('sessions.delete-of-user', given as z.input<typeof input>, signal),
        )
        if (unanswered.length > 0) throw new NoAnswer(unanswered, 'the sessions there are left')
        const sum = (field: keyof DeletedSessions): number =>
          answers.reduce((total, { answer }) => total + answer[field], 0)
        return { deleted: sum('deleted'), subscriptions: sum('subscriptions'), messages: sum('messages') }
      },
    }),
    async run({ broker }, { username, clientId, offline }): Promise<DeletedSessions> {
      const result = { deleted: 0, subscriptions: 0, messages: 0 }
      // A copy, so that a client that keeps reconnecting cannot keep this going.
      await changeEach(broker, [...broker.sessions].values(), (session) => {
        const { identity, deliveryQueue, connection } = session
        if (identity.username !== username || identity.kind === 'trusted' || session.ended || session.parked) return
        if ((clientId ?? session.clientId) !== session.clientId || (offline && connection)) return
        result.deleted++
        result.subscriptions += session.subscriptions.size
        result.messages += deliveryQueue.queued.messages + deliveryQueue.inflight.sentCount
        broker.sessions.end(session, 'deleted')
      })
      return result
    },
  }),
}
