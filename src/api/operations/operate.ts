import { z } from 'zod'
import type { Hub } from '../../hub.js'
import { nodeOrCluster } from '../fields.js'
import { type Alarms, joinAlarms, joinHistories } from '../joins.js'
import { operation } from '../operation.js'
import { notFound } from '../protocol.js'
import { joined } from '../relay.js'

const nothing = z.strictObject({})
const pluginName = z.strictObject({ name: z.string().describe('Its name in the config') })

function configured({ config }: Hub, name: string): string {
  const names = config.plugins.map((plugin) => plugin.name)
  if (names.includes(name)) return name
  const known = names.length > 0 ? `It names: ${names.join(', ')}. ` : ''
  throw notFound(`The config names no plugin ${name}`, `${known}Add one under plugins, then run hubctl reload.`)
}

export const operate = {
  metrics: operation({
    method: 'GET',
    path: '/v1/metrics',
    summary: 'Every stat and metric, by name',
    input: nothing,
    run: ({ monitor }) => monitor.read(),
  }),
  'metrics.history': operation({
    method: 'GET',
    path: '/v1/metrics/history',
    summary: 'Rates for each second of the last two minutes, the oldest first',
    input: nodeOrCluster,
    across: joined(joinHistories),
    run: ({ monitor }) => monitor.history(),
  }),
  prometheus: operation({
    method: 'GET',
    path: '/metrics',
    summary: "The stats and metrics in Prometheus's text format",
    contentType: 'text/plain; version=0.0.4; charset=utf-8',
    input: nothing,
    run: ({ monitor }) => monitor.prometheus(),
  }),
  alarms: operation({
    method: 'GET',
    path: '/v1/alarms',
    summary: 'The alarms that are up, and the last ones that cleared',
    input: nodeOrCluster,
    across: joined(joinAlarms),
    run: ({ monitor: { alarms } }): Alarms => ({ active: alarms.list(), cleared: alarms.recentlyCleared() }),
  }),
  'plugins.list': operation({
    method: 'GET',
    path: '/v1/plugins',
    summary: 'The plugins that the config names',
    input: nothing,
    run: ({ plugins }) => plugins.list(),
  }),
  'plugins.load': operation({
    method: 'POST',
    path: '/v1/plugins/{name}/load',
    summary: 'Load a plugin from its file, in place of the running one if there is one',
    input: pluginName,
    run: (hub, { name }) => hub.plugins.load(configured(hub, name)),
  }),
  'plugins.unload': operation({
    method: 'POST',
    path: '/v1/plugins/{name}/unload',
    summary: 'Unload a plugin, and disconnect the clients that it let in',
    input: pluginName,
    run: (hub, { name }) => hub.plugins.unload(configured(hub, name)),
  }),
}
