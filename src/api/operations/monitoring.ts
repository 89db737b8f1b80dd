import { type AlarmsResult, joinAlarms, joinHistories } from '../cluster/merge.js'
import { joined } from '../cluster/relay.js'
import { nodeOrCluster, noInput } from '../fields.js'
import { operation } from '../operation.js'

export const monitoring = {
  metrics: operation({
    method: 'GET',
    path: '/v1/metrics',
    tokenScope: 'metrics',
    summary: 'Every stat and metric, by name',
    input: noInput,
    run: ({ monitor }) => monitor.read(),
  }),
  'metrics.history': operation({
    method: 'GET',
    path: '/v1/metrics/history',
    tokenScope: 'metrics',
    summary: 'Rates for each second of the last two minutes, the oldest first',
    input: nodeOrCluster,
    across: joined(joinHistories),
    run: ({ monitor }) => monitor.history(),
  }),
  prometheus: operation({
    method: 'GET',
    path: '/metrics',
    tokenScope: 'metrics',
    summary: "The stats and metrics in Prometheus's text format",
    contentType: 'text/plain; version=0.0.4; charset=utf-8',
    input: noInput,
    run: ({ monitor }) => monitor.prometheus(),
  }),
  alarms: operation({
    method: 'GET',
    path: '/v1/alarms',
    summary: 'The active alarms, and the most recently cleared ones',
    input: nodeOrCluster,
    across: joined(joinAlarms),
    run: ({ monitor: { alarms } }): AlarmsResult => ({ active: alarms.list(), cleared: alarms.recentlyCleared() }),
  }),
}
