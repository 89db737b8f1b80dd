import type { QueuedRow } from '../../api/operations/sessions/queue.js'
import { formatAge, formatBytes, formatDuration } from '../layout/format.js'
import type { Column } from '../layout/table.js'
import { nameOf, VALUE } from './messages.js'

const stateText = ({ state, awaits, sentMsAgo = 0 }: QueuedRow): string =>
  state === 'in-flight' ? `no ${awaits} for ${formatDuration(sentMsAgo)}` : state

export const QUEUE_COLUMNS: Column<QueuedRow>[] = [
  { title: 'state', value: stateText },
  { title: 'published', value: ({ time }) => time && formatAge(time) },
  { title: 'by', value: ({ from }) => from && nameOf(from) },
  { title: 'topic', value: ({ topic }) => topic },
  { title: 'qos', value: ({ qos }) => qos },
  { title: 'size', value: ({ size }) => (size === undefined ? undefined : formatBytes(size)), right: true },
  {
    ...VALUE,
    paint: undefined,
    value: (row) => (row.size === undefined ? undefined : VALUE.value({ ...row, size: row.size })),
  },
]
