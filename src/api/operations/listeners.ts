import { z } from 'zod'
import { ending } from '../../broker/model/endings.js'
import { UserError } from '../../text/user-error.js'
import { changeEach } from '../change-each.js'
import type { ApiContext } from '../context.js'
import { noInput } from '../fields.js'
import { operation } from '../operation.js'
import { notFound } from '../protocol.js'

const oneListener = z.strictObject({ listener: z.string().describe('Its URL, or its port if no other has that.') })

function urlOf({ listeners }: ApiContext, given: string): string {
  const urls = listeners.list().map(({ url }) => url)
  const matching = urls.filter((url) => url === given || /:(\d+)(\/|$)/.exec(url)?.[1] === given)
  if (matching.length === 1) return matching[0]
  const problem = matching.length === 0 ? `There is no listener ${given}` : `Several listeners have port ${given}`
  throw notFound(problem, `Give one of: ${urls.join(', ')}`)
}

/** Closes the port, then its connections, a slice at a time and each with a reason. Returns its URL. */
async function closeListener(context: ApiContext, given: string, why: string): Promise<string> {
  const url = urlOf(context, given)
  context.listeners.stopAccepting(url)
  const connections = [...context.broker.connections].filter(({ peer }) => peer.listener === url)
  await changeEach(context.broker, connections.values(), (connection) => connection.close(ending('kicked', why))).catch(
    (error) => {
      // A failing store must not leave the listener half stopped.
      if (!(error instanceof UserError)) throw error
    },
  )
  return url
}

export const listeners = {
  'listeners.list': operation({
    method: 'GET',
    path: '/v1/listeners',
    summary: 'The ports that MQTT clients connect to',
    input: noInput,
    run: (context) => context.listeners.list(),
  }),

  'listeners.stop': operation({
    method: 'POST',
    path: '/v1/listeners/{listener}/stop',
    summary: 'Close a port and disconnect its clients',
    input: oneListener,
    run: async (context, { listener }) =>
      context.listeners.stopOne(await closeListener(context, listener, 'its listener was stopped')),
  }),

  'listeners.restart': operation({
    method: 'POST',
    path: '/v1/listeners/{listener}/restart',
    summary: "Disconnect a listener's clients and open its port again",
    input: oneListener,
    run: async (context, { listener }) =>
      context.listeners.restart(await closeListener(context, listener, 'its listener was restarted')),
  }),
}
