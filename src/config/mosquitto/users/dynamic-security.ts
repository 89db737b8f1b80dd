import { z } from 'zod/v3'
import { readTextFile } from '../../formats/text-file.js'
import type { Findings } from '../findings.js'
import { type Place, unreadable } from '../lines.js'
import { readAs, type Version } from '../version.js'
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
  private readonly roles = new Map<string, Role>()
  /** A user's own roles, and then those of its groups. */
  private readonly roleLinks = new Map<User, RoleLinks[]>()

  /** `everything` is the filters that stand for a default of allowing. */
  constructor(
    file: string,
    private readonly version: Version | undefined,
    private readonly everything: Record<Access, string[]>,
    private readonly findings: Findings,
  ) {
    this.at = { file }
    this.content = parse(file)
    const { clients, groups, roles, anonymousgroup } = this.content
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
    const rules = [...literals, ...this.aclsOf(role, 'subscribepattern', user)]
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
    const ofType = acls.filter(({ acltype, topic }) => acltype === type && topic !== '')
    // Of several with one topic, only the first in the file counts.
    const first = new Map(ofType.toReversed().map((acl) => [acl.topic, acl]))
    return ofType
      .filter((acl) => first.get(acl.topic) === acl)
      .sort((a, b) => b.priority - a.priority)
      .flatMap(({ allow, topic }) => this.ruleOf({ at: this.at, allow, filter: topic }, type, user))
  }

  private ruleOf(rule: Rule, type: string, user: User): Rule[] {
    return readAs(this.version, rule, this.findings, (version, findings) => {
      if (type === 'subscribeliteral') return ruleFor(rule, user, 'nowhere', findings)
      const name = typeof user === 'string' && hasWildcard(user) ? undefined : user
      if (version === '2.1') return ruleFor(rule, name, 'whole-level', findings)
      const rules = ruleFor(rule, user, 'nowhere', findings)
      return type === 'subscribepattern' ? rules.flatMap((one) => this.withReserved(one)) : rules
    })
  }

  /** In a subscribePattern of Mosquitto 2.0, a wildcard also covers a first level that starts with $. */
  private withReserved(rule: Rule): Rule[] {
    if (!/^[+#]/.test(rule.filter)) return [rule]
    const rest = rule.filter === '#' ? '/#' : rule.filter.slice(1)
    const reserved = this.everything.subscribe.filter((filter) => filter.startsWith('$'))
    return [rule, ...reserved.map((filter) => ({ ...rule, filter: filter.split('/')[0] + rest }))]
  }

  private loginOf(client: z.output<typeof clientSchema>): Login {
    const { at, findings } = this
    const { username, clientid, disabled, password, salt, iterations } = client
    const hash = client.encoded_password ?? (password && `$7$${iterations}$${salt}$${password}`)
    if (disabled || !hash) return { at }
    return { at, hash: usableHash(hash, username, at, findings), clientId: clientid }
  }
}
