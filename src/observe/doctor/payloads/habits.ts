import { WHOLE } from '../../../payload/fields.js'
import { isoTime } from '../../../text/phrases.js'
import type { PayloadContext } from '../../payloads/payload-context.js'
import { listed, shellWord } from '../findings.js'
import type { PayloadCheckContext } from './context.js'
import { type Learned, learnHabits } from './learning.js'
import type { Rhythm } from './rhythm.js'
import type { ShapeChange } from './shape.js'

const DAY_MS = 24 * 3_600_000
/** A silence stays a finding for this many times as long as the topic had run. */
const SILENCE_LASTS = 4
/** How many payloads must be of the old kind, and of the new. A field must be missing for longer, as it may be optional. */
const LASTING = { changed: [20, 3], missing: [50, 20] }
/** `top` asks every few seconds, and learning from samples takes too long for that. */
const REUSE_MS = 60_000
const MAX_LISTED_CHANGES = 5

type Lesson = Awaited<ReturnType<typeof learnHabits>> & { since: number; until: number }
const lastLessons = new WeakMap<PayloadContext, Lesson>()

/** Finds `went-silent` and `payload-changed`. Both are lasting conditions, so it looks further back than it was asked. */
export async function checkHabits(context: PayloadCheckContext): Promise<void> {
  const { since, until, parts, whole } = await lessonOf(context)
  for (const part of parts) {
    reportSilences(context, part, until)
    reportChanges(context, part)
  }
  const node = context.source.info.name
  const time = isoTime(Math.max(since, context.range.since))
  if (!whole) context.missed({ type: 'gap', reason: 'sampled', time, until: isoTime(until), node })
}

async function lessonOf(context: PayloadCheckContext): Promise<Lesson> {
  const { payloads, range } = context
  const since = Math.max(0, Math.min(range.since, range.until - DAY_MS) - DAY_MS)
  const last = lastLessons.get(payloads)
  if (last && Math.abs(since - last.since) < REUSE_MS && Math.abs(range.until - last.until) < REUSE_MS) return last
  const lesson = { ...(await learnHabits(context, since)), since, until: range.until }
  if (!lesson.whole) {
    lastLessons.set(payloads, lesson)
    setTimeout(() => lastLessons.delete(payloads), REUSE_MS).unref()
  }
  return lesson
}

function periodText(ms: number): string {
  const [size, unit] =
    ms >= 3_500_000 ? [3_600_000, 'h'] : ms >= 118_000 ? [60_000, 'min'] : ms >= 995 ? [1000, 's'] : [1, 'ms']
  return `${Number((ms / size).toPrecision(2))} ${unit}`
}

/** Topics that stopped with one connection are one finding. */
function reportSilences(
  { present, range, findings }: PayloadCheckContext,
  { habits, silent }: Learned,
  now: number,
): void {
  const groups = new Map<unknown, [topic: string, rhythm: Rhythm][]>()
  for (const [topic, { rhythm }] of habits.topics) {
    const { firstAt, lastAt, from } = rhythm
    if (silent?.has(topic) === false || !rhythm.isSilent(now, habits.gaps)) continue
    if (lastAt < range.since && now - lastAt > SILENCE_LASTS * (lastAt - firstAt)) continue
    // The broker also knows of messages that were not recorded.
    if ((present.topicNamed(topic)?.lastAt ?? 0) > lastAt + rhythm.period) continue
    const ending = habits.endingOf(from)
    const key = ending && Date.parse(ending.time) - lastAt < Math.max(rhythm.tolerance, 600_000) ? ending : topic
    const group = groups.get(key) ?? []
    groups.set(key, group)
    group.push([topic, rhythm])
  }
  for (const group of groups.values()) {
    const [[topic, { period, firstAt, lastAt, from }], ...others] = group
    const ending = habits.endingOf(from)
    const connected = from.clientId !== undefined && present.connectionOf(from.clientId) !== undefined
    const describe = () => ({
      summary: `${topic} came every ${periodText(period)} until ${isoTime(lastAt)}, and nothing since`,
      evidence: [
        `seen from ${isoTime(firstAt)}`,
        listed(
          'also silent',
          others.map(([name]) => name),
          'also silent',
        ),
        from.clientId && `sent by ${from.clientId}${connected ? ', which is connected' : ''}`,
        ending && `its connection ended at ${ending.time}: ${ending.reason}`,
      ],
      fix: `${connected ? 'Check the sensor or program behind the client.' : "Check the sender's power and network."} \`hubctl trace ${shellWord(topic)} --since ${isoTime(lastAt - 3 * period)}\` shows its last messages.`,
    })
    findings.add('went-silent', { firstAt: lastAt }, describe, lastAt)
  }
}

function isLasting({ before, after }: ShapeChange): boolean {
  const [old, since] = after.kind === 'missing' ? LASTING.missing : LASTING.changed
  return before.count >= old && after.count >= since
}

const changeText = ({ field, before, after }: ShapeChange): string =>
  `${field === WHOLE ? 'the payload' : `\`${field}\``} was ${before.kind} until ${isoTime(before.lastAt)}, and is ${after.kind} since`

function reportChanges({ range, findings }: PayloadCheckContext, { habits, changed }: Learned): void {
  const earliest = Math.min(range.since, range.until - DAY_MS)
  for (const [topic, { rhythm, shape }] of habits.topics) {
    if (changed?.has(topic) === false) continue
    const [first, ...others] = shape.changes(isLasting).filter(({ after }) => after.firstAt >= earliest)
    if (first === undefined) continue
    const { before, after } = first
    const describe = () => ({
      summary: `On ${topic}, ${changeText(first)}`,
      evidence: [
        `${before.count} payloads before, and ${after.count} since`,
        ...others.slice(0, MAX_LISTED_CHANGES).map(changeText),
        others.length > MAX_LISTED_CHANGES && `and ${others.length - MAX_LISTED_CHANGES} more fields`,
        rhythm.from.clientId && `sent by ${rhythm.from.clientId}`,
      ],
      fix: `Check the sender's firmware or settings, and that its subscribers can read the new form. \`hubctl trace ${shellWord(topic)} --since ${isoTime(before.lastAt)}\` shows both.`,
    })
    findings.add('payload-changed', { firstAt: after.firstAt }, describe, after.firstAt)
  }
}
