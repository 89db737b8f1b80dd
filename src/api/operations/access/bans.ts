import { z } from 'zod'
import { BAN_TARGETS, type BanEntry, type BanTarget, isInForce, targetOf } from '../../../auth/registry/entries.js'
import { canonicalRange } from '../../../auth/registry/ranges.js'
import { nameFault } from '../../../mqtt/utf8.js'
import { isoTime } from '../../../text/phrases.js'
import { UserError } from '../../../text/user-error.js'
import { fromSharedCopy } from '../../cluster/relay.js'
import type { ApiContext } from '../../context.js'
import { checkedText } from '../../fields.js'
import { listing, only } from '../../listing.js'
import { operation } from '../../operation.js'
import { ApiError, notFound } from '../../protocol.js'
import { type Changed, changeRegistry, nextVersion } from './change.js'

/** Bans need no room in `limits.state`, because one may be what frees it. So their own memory has a limit. */
const MAX_BAN_BYTES = 16 * 2 ** 20
const MAX_REASON_LENGTH = 500
const MAX_DURATION_MS = 36_500 * 86_400_000

export interface BanRow {
  by: BanTarget
  /** The client id, user name or address range. */
  name: string
  reason?: string
  since: string
  until?: string
}

const name = checkedText(nameFault).min(1).max(65_535).optional()
const target = {
  client: name.describe('A client id. Give exactly one of `client`, `user` and `address`.'),
  user: name.describe('A user name.'),
  address: name.describe('An address, or a CIDR range.'),
}

function subjectOf(input: Partial<Record<BanTarget, string>>): Pick<BanEntry, 'kind' | 'name'> {
  const given = BAN_TARGETS.filter((each) => input[each] !== undefined)
  if (given.length !== 1) throw new ApiError(400, 'Give exactly one of client, user and address')
  const [by] = given
  return { kind: `${by}-ban`, name: by === 'address' ? canonicalRange(input[by] as string) : (input[by] as string) }
}

const rowOf = (ban: BanEntry): BanRow => ({
  by: targetOf(ban),
  name: ban.name,
  reason: ban.reason,
  since: isoTime(ban.version),
  until: ban.until === undefined ? undefined : isoTime(ban.until),
})

function requireBan({ access, broker }: ApiContext, subject: Pick<BanEntry, 'kind' | 'name'>): BanEntry {
  const ban = access.registry.find(subject) as BanEntry | undefined
  if (ban !== undefined && isInForce(ban, broker.turn.wall)) return ban
  throw notFound(`There is no ban on ${subject.name}`, '`hubctl bans list` shows them. A range is lifted as a whole.')
}

export const bans = {
  'bans.list': listing({
    path: '/v1/bans',
    summary: 'The bans that are in force',
    filters: {},
    across: fromSharedCopy,
    items: ({ access, broker }) => only(access.registry.bans(), (ban) => isInForce(ban, broker.turn.wall)),
    text: ({ name, reason = '' }) => `${name}\n${reason}`,
    sorts: { name: ({ name }) => name, newest: ({ version }) => version },
    row: rowOf,
  }),

  'bans.add': operation({
    method: 'POST',
    path: '/v1/bans',
    summary: 'Disconnect a client, user or address range, and keep it out. This replaces an earlier ban on it',
    input: z.strictObject({
      ...target,
      reason: checkedText(nameFault).max(MAX_REASON_LENGTH).optional().describe('For operators. No client is told.'),
      forMs: z.int().min(1).max(MAX_DURATION_MS).optional().describe('How long it lasts. Until lifted, if left out.'),
    }),
    async run(context, input): Promise<BanRow & Changed> {
      const { access, broker } = context
      const { reason, forMs } = input
      const ban: BanEntry = { ...subjectOf(input), version: 0, reason }
      const changed = await changeRegistry(context, () => {
        if (access.registry.banBytes > MAX_BAN_BYTES && !access.registry.find(ban))
          throw new UserError(
            'There are too many bans, counting those that ended in the last 30 days',
            'Ban a range instead.',
          )
        ban.version = nextVersion(context, ban)
        if (forMs !== undefined) ban.until = Math.floor(broker.turn.wall) + forMs
        return [ban]
      })
      return { ...rowOf(ban), ...changed }
    },
  }),

  'bans.remove': operation({
    method: 'DELETE',
    path: '/v1/bans',
    summary: 'Lift a ban',
    input: z.strictObject(target),
    async run(context, input): Promise<Pick<BanRow, 'by' | 'name'> & Changed> {
      const lifted: BanEntry = { ...subjectOf(input), version: 0, until: 0 }
      const changed = await changeRegistry(context, () => {
        lifted.version = nextVersion(context, requireBan(context, lifted))
        return [lifted]
      })
      return { by: targetOf(lifted), name: lifted.name, ...changed }
    },
  }),
}
