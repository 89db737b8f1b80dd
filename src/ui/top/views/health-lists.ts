import { formatCount, plural } from '../../layout/format.js'
import type { Activity } from '../snapshot.js'
import { shortCount } from '../widgets/numbers.js'

/** A list of listeners, bridges or nodes, each of which is up or down. */
export interface HealthList {
  title: string
  rows: { name: string; up: boolean; facts: string }[]
}

export function healthLists({ listeners, bridges, cluster }: Activity): HealthList[] {
  const lists: HealthList[] = [
    {
      title: 'Listeners',
      rows: listeners.map(({ url, state, connections }) => ({
        name: url,
        up: state === 'listening',
        facts: state === 'listening' ? `${formatCount(connections)} open` : state,
      })),
    },
    {
      title: 'Bridges',
      rows: bridges.map(({ name, state, problem, backlog }) => ({
        name,
        up: state === 'connected' && problem === undefined,
        facts: backlog > 0 ? `${state}, ${shortCount(backlog)} waiting` : state,
      })),
    },
    {
      title: cluster?.cutOff === undefined ? 'Nodes' : 'Nodes (cut off)',
      rows: (cluster?.nodes ?? []).map(({ name, self, state, clients }) => ({
        name: self ? `${name} (this)` : name,
        up: state === 'running',
        facts: state === 'running' ? plural(clients, 'client') : state,
      })),
    },
  ]
  return lists.filter(({ rows }) => rows.length > 0)
}
