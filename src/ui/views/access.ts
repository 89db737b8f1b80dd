import { Flags } from '@oclif/core'
import type { BanRow } from '../../api/operations/access/bans.js'
import type { UserRow } from '../../api/operations/access/users.js'
import { printable } from '../../text/printable.js'
import { formatAge, formatDuration } from '../layout/format.js'
import type { Column } from '../layout/table.js'

const exactlyOne = ['client', 'user', 'address']

export const banFlags = {
  client: Flags.string({ helpValue: 'ID', summary: 'A client id', exactlyOne }),
  user: Flags.string({ helpValue: 'NAME', summary: 'A user name', exactlyOne }),
  address: Flags.string({ helpValue: 'CIDR', summary: 'An address, or a range such as 10.1.0.0/16', exactlyOne }),
}

export const USER_COLUMNS: Column<UserRow>[] = [
  { title: 'user', value: ({ username }) => username },
  { title: 'role', value: ({ role }) => role },
  { title: 'hash', value: ({ hashKind }) => hashKind },
  { title: 'password set', value: ({ passwordSetAt }) => formatAge(passwordSetAt) },
]

export const BAN_COLUMNS: Column<BanRow>[] = [
  { title: 'by', value: ({ by }) => by },
  { title: 'banned', value: ({ name }) => name },
  { title: 'since', value: ({ since }) => formatAge(since) },
  { title: 'ends', value: ({ until }) => (until ? `in ${formatDuration(Date.parse(until) - Date.now())}` : 'never') },
  { title: 'reason', value: ({ reason }) => reason, cut: true },
]

export const unansweredNote = (nodes: string[]): string =>
  printable(`No answer from node ${nodes.join(', ')}, where this holds only once it reaches NATS again.`)
