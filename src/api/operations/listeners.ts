import { z } from 'zod'
import type { Hub } from '../../hub.js'
import { noInput } from '../fields.js'
import { operation } from '../operation.js'
import { notFound } from '../protocol.js'

const oneListener = z.strictObject({ listener: z.string().describe('Its URL, or its port if no other has that.') })

function urlOf({ listeners }: Hub, given: string): string {
  const urls = listeners.list().map(({ url }) => url)
  const meant = urls.filter((url) => url === given || /:(\d+)(\/|$)/.exec(url)?.[1] === given)
  if (meant.length === 1) return meant[0]
  const problem = meant.length === 0 ? `There is no listener ${given}` : `Several listeners have port ${given}`
  throw notFound(problem, `Give one of: ${urls.join(', ')}`)
}

export const listeners = {
  'listeners.list': operation({
    method: 'GET',
    path: '/v1/listeners',
    summary: 'The ports that MQTT clients connect to',
    input: noInput,
    run: (hub) => hub.listeners.list(),
  }),

  'listeners.stop': operation({
    method: 'POST',
    path: '/v1/listeners/{listener}/stop',
    summary: 'Close a port and disconnect its clients',
    input: oneListener,
    run: (hub, { listener }) => hub.listeners.stopOne(urlOf(hub, listener)),
  }),

  'listeners.restart': operation({
    method: 'POST',
    path: '/v1/listeners/{listener}/restart',
    summary: "Disconnect a listener's clients and open its port again",
    input: oneListener,
    run: (hub, { listener }) => hub.listeners.restart(urlOf(hub, listener)),
  }),
}
