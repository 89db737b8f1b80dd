import { z } from 'zod'

// What readers rely on in each line of a file. A file may have been edited, or come from anywhere.

const text = z.string()
const count = z.number().min(0)
const qos = z.literal([0, 1, 2])
const word = z.string().regex(/^[\w .-]*$/)
const time = z.iso
  .datetime({ offset: true })
  .transform((given) => (given.length === 24 ? given : new Date(given).toISOString()))

const client = { clientId: text.optional(), username: text.optional(), address: text.optional() }
const cause = { code: word.optional(), reason: text.optional(), key: text.optional() }
const publisher = z.looseObject({ ...client, kind: word })
const recipient = { ...cause, clientId: text, bridge: text.optional(), outcome: word, waiting: word.optional() }
const stamp = { time, node: text.default(''), firstTime: time.optional(), count: count.optional() }
const line = <Shape extends z.ZodRawShape>(shape: Shape) => z.looseObject({ ...stamp, ...client, ...shape })
const subscription = line({ filter: text, qos: qos.optional(), reason: text.optional() })

/** The defaults are for the lines of `sub --json`. */
const message = line({
  ...cause,
  type: z.literal('message').default('message'),
  id: text.default(''),
  topic: text,
  qos: qos.default(0),
  retain: z.boolean().default(false),
  size: count,
  payload: text.optional(),
  preview: text.optional(),
  encoding: z.literal('base64').optional(),
  from: publisher.default({ kind: 'unknown' }),
  outcome: word.default('routed'),
  deliveries: z.array(z.looseObject({ ...recipient, filter: text, qos, node: text.optional() })).default([]),
  otherDeliveries: count.optional(),
  copies: count.optional(),
  answer: z.looseObject({ packet: word, reasonCode: count, ms: count }).nullish(),
  notRetained: text.optional(),
  publishedTopic: text.optional(),
  permit: z.looseObject({ why: text, line: count.optional() }).optional(),
  route: z.looseObject({ source: text, target: text, line: count.optional() }).optional(),
  plugins: z.array(z.looseObject({ by: text, what: text })).optional(),
  properties: z.looseObject({}).optional(),
})

const SCHEMAS = new Map<unknown, z.ZodType>(
  Object.entries({
    message,
    delivery: line({
      ...recipient,
      id: text.optional(),
      topic: text.optional(),
      ms: count.optional(),
      from: publisher.optional(),
    }),
    drops: line({ ...cause, side: word, count, topic: text.optional(), lastTime: time.optional() }),
    connected: line({ mqtt: word, keepalive: count, expiry: count.nullable() }),
    disconnected: line({
      code: word,
      reason: text,
      connectedMs: count,
      waiting: count,
      lagMs: count.optional(),
      lastSent: z.looseObject({ size: count, topic: text.optional() }).optional(),
      fellWith: z.object({ count, clientIds: z.array(text) }).optional(),
    }),
    refused: line({ code: word, reason: text, listener: text }),
    subscribed: subscription,
    unsubscribed: subscription,
    'subscription-refused': subscription,
    will: line({ topic: text, reason: text }),
    'session-ended': line({ code: word }),
    'dead-letter': line({ code: word, reason: text, messages: count, topic: text.optional() }),
    fault: line({ reason: text }),
    packet: line({ packet: word, size: count, fields: z.looseObject({}) }),
    'broker-started': line({ clean: z.boolean(), version: text.optional() }),
    'broker-stopped': line({}),
    reloaded: line({ changed: z.array(text), changes: count, refused: text.optional() }),
    alarm: line({ state: word, title: text, summary: text }),
    operation: line({ operation: text, subject: text.optional(), by: text }),
    gap: line({ until: time, reason: text, events: count.optional(), filter: text.optional() }),
  }),
)

/** Undefined for a type that is no event, or that this version does not know. */
export const schemaOf = ({ type = 'message' }: { type?: unknown }): z.ZodType | undefined => SCHEMAS.get(type)

export const summaryBatch = z.looseObject({
  lines: z.array(
    z.looseObject({}).check(({ value, issues }) => {
      for (const { message, path } of schemaOf(value)?.safeParse(value).error?.issues ?? [])
        issues.push({ code: 'custom', message, path, input: value })
    }),
  ),
})
