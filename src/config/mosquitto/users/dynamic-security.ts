import { z } from 'zod/v3'
import { readTextFile } from '../../formats/text-file.js'
import type { Findings } from '../findings.js'
import { type Place, unreadable } from '../lines.js'
import { type Login, usableHash } from './passwords.js'
import type { Access, Rule } from './permissions.js'
import { ANY_OTHER, ruleFor, type User } from './rule-filter.js'

const listOf = <Item extends z.ZodTypeAny>(item: Item): z.ZodDefault<z.ZodArray<Item>> => z.array(item).default([])
const priority = z.number().int().default(-1)
const allowed = z.boolean().default(false)
const roleLinks = listOf(z.object({ rolename: z.string(), priority }))
const ACL_TYPES = [
  ...['publishclientsend', 'publishclientreceive', 'subscribeliteral', 'subscribepattern'],
  ...['unsubscribeliteral', 'unsubscribepattern'],
]

const roleSchema = z.object({
  rolename: z.string(),
  allowwildcardsubs: z.boolean().optional(),
  acls: listOf(
    z.object({
      acltype: z
        .string()
        .toLowerCase()
        .refine((type) => ACL_TYPES.includes(type), 'is not a type of ACL'),
      topic: z.string(),
      priority: z.number().int().default(0),
      allow: allowed,
    }),
  ),
})

const clientSchema = z.object({
  username: z.string(),
  clientid: z.string().optional(),
  disabled: z.boolean().optional(),
  encoded_password: z.string().optional(),
  password: z.string().optional(),
  salt: z.string().optional(),
  iterations: z.number().optional(),
  roles: roleLinks,
})

/** The keys are in lower case, because the plugin ignores theirs. */
const fileSchema = z.object({
  defaultaclaccess: z
    .object({ publishclientsend: allowed, publishclientreceive: allowed, subscribe: allowed })
    .default({}),
  clients: listOf(clientSchema),
  groups: listOf(
    z.object({
      groupname: z.string(),
      roles: roleLinks,
      clients: listOf(z.object({ username: z.string(), priority })),
    }),
  ),
  roles: listOf(roleSchema),
  anonymousgroup: z.string().optional(),
  changeindex: z.unknown(),
})

type Role = z.output<typeof roleSchema>
type RoleLinks = z.output<typeof roleLinks>
type Content = z.output<typeof fileSchema>

const DEFAULT_KEYS = { publish: 'publishclientsend', receive: 'publishclientreceive', subscribe: 'subscribe' } as const
const hasWildcard = (filter: string): boolean => /[+#]/.test(filter)

/** The highest priority first, and equals by name. */
function inOrder<Item extends { priority: number }>(items: Item[], nameOf: (item: Item) => string): Item[] {
  const bytesOf = (item: Item): Buffer => Buffer.from(nameOf(item))
  return items.toSorted((a, b) => b.priority - a.priority || Buffer.compare(bytesOf(a), bytesOf(b)))
}

function parse(file: string): Content {
  const lowerKeys = (_key: string, value: unknown): unknown =>
    value?.constructor === Object
      ? Object.fromEntries(
          Object.entries(value)
            .map(([key, item]) => [key.toLowerCase(), item ?? undefined])
            .reverse(),
        )
      : value
  const text = readTextFile(file)
  let json: unknown
  try {
    json = JSON.parse(text, lowerKeys)
  } catch {
    // The parser's message quotes the text, which holds hashes.
    throw unreadable({ file }, 'this is not valid JSON', 'Correct the file.')
  }
  const { data, error } = fileSchema.safeParse(json)
  if (data) return data
  throw unreadable({ file }, `${error.issues[0].path.join('.')}: ${error.issues[0].message}`, 'Correct the file.')
}

/** The users, groups and roles in the file of the dynamic security plugin. */
export class DynamicSecurity {
  readonly logins = new Map<string, Login>()
  private readonly at: Place
  private readonly content: Content
  /** Mosquitto 2.1 leaves its marks in a file that it has saved. 2.0 has no placeholders there. */
  private readonly from21: boolean
  private readonly roles = new Map<string, Role>()
  /** A user's own roles, and then those of its groups. */
  private readonly roleLinks = new Map<User, RoleLinks[]>()

  /** `everything` is the filters that stand for a default of allowing. */
  constructor(
    file: string,
    needs21: boolean,
    private readonly everything: Record<Access, string[]>,
    private readonly findings: Findings,
  ) {
    this.at = { file }
    this.content = parse(file)
    const { clients, groups, roles, anonymousgroup, changeindex } = this.content
    this.from21 = needs21 || changeindex !== undefined || roles.some((role) => role.allowwildcardsubs !== undefined)
    for (const role of roles) this.roles.set(role.rolename, role)
    for (const client of clients) {
      this.logins.set(client.username, this.loginOf(client))
      this.roleLinks.set(client.username, [client.roles])
    }
    const names = new Set(groups.map(({ groupname }) => groupname))
    if (this.roles.size < roles.length || this.logins.size < clients.length || names.size < groups.length)
      throw unreadable(this.at, 'two clients, groups or roles have the same name', 'Remove one of them.')
    const members = groups.flatMap((group) => group.clients.map((member) => ({ ...member, group })))
    for (const { username, group } of inOrder(members, ({ group }) => group.groupname))
      this.roleLinks.get(username)?.push(group.roles)
    const anonymous = groups.find(({ groupname }) => groupname === anonymousgroup)
    this.roleLinks.set(undefined, anonymous ? [anonymous.roles] : [])
    findings.changed(this.at, '$CONTROL topics no longer manage users', 'Edit the new config, and run hubctl reload.')
  }

  rulesOf(user: User, access: Access): Rule[] {
    const links = this.roleLinks.get(user)
    if (user === ANY_OTHER || links === undefined) return []
    const roles = links
      .flatMap((list) => inOrder(list, ({ rolename }) => rolename))
      .flatMap(({ rolename }) => this.roles.get(rolename) ?? [])
    const byDefault = this.content.defaultaclaccess[DEFAULT_KEYS[access]] ? this.everything[access] : []
    const last = byDefault.map((filter): Rule => ({ at: this.at, allow: true, filter }))
    if (access !== 'subscribe')
      return [...roles.flatMap((role) => this.aclsOf(role, DEFAULT_KEYS[access], user)), ...last]
    const rules = roles.flatMap((role) => this.subscribeRules(role, user))
    return [...rules, ...last]
  }

  /** hubctl judges a filter by its topics, so it cannot refuse a wildcard and allow each topic under it. */
  private subscribeRules(role: Role, user: User): Rule[] {
    const literals = this.aclsOf(role, 'subscribeliteral', user)
    // To Mosquitto 2.0, this pattern also covers the topics that start with $.
    const widened = (rule: Rule): Rule[] =>
      rule.filter === '#' && !this.from21 ? this.everything.subscribe.map((filter) => ({ ...rule, filter })) : [rule]
    const rules = [...literals, ...this.aclsOf(role, 'subscribepattern', user).flatMap(widened)]
    const leaveOut = (why: string): void =>
      this.findings.leftOut(
        this.at,
        `part of the role ${role.rolename}`,
        why,
        'Add the sub permits that its users need.',
      )
    for (const rule of rules.filter(({ allow }) => !allow)) {
      if (hasWildcard(rule.filter) && literals.includes(rule))
        leaveOut(`to refuse the filter ${rule.filter}, hubctl denies all its topics`)
      else this.findings.changed(this.at, `the role ${role.rolename} now denies ${rule.filter} to wider filters too`)
    }
    if (role.allowwildcardsubs !== false) return rules
    leaveOut('hubctl cannot forbid wildcards, so its users keep only the topics that are named in full')
    const denyAll = this.everything.subscribe.map((filter): Rule => ({ at: this.at, allow: false, filter }))
    return [...rules.filter(({ allow, filter }) => !allow || !hasWildcard(filter)), ...denyAll]
  }

  private aclsOf({ acls }: Role, type: string, user: User): Rule[] {
    const placeholders = this.from21 && type !== 'subscribeliteral' ? 'whole-level' : 'nowhere'
    if (typeof user === 'string' && hasWildcard(user) && placeholders !== 'nowhere') user = undefined
    const ofType = acls.filter(({ acltype, topic }) => acltype === type && topic !== '')
    // Of several with one topic, only the first in the file counts.
    const first = new Map(ofType.toReversed().map((acl) => [acl.topic, acl]))
    return ofType
      .filter((acl) => first.get(acl.topic) === acl)
      .sort((a, b) => b.priority - a.priority)
      .flatMap(({ allow, topic }) => ruleFor({ at: this.at, allow, filter: topic }, user, placeholders, this.findings))
  }

  private loginOf(client: z.output<typeof clientSchema>): Login {
    const { at, findings } = this
    const { username, clientid, disabled, password, salt, iterations } = client
    const hash = client.encoded_password ?? (password && `$7$${iterations}$${salt}$${password}`)
    if (disabled || !hash) return { at }
    return { at, hash: usableHash(hash, username, at, findings), clientId: clientid }
  }
}
