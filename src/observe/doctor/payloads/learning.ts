import { filterFault } from '../../../topics/filter.js'
import type { PastQuery } from '../../source/event-source.js'
import type { PayloadCheckContext } from './context.js'
import { MIN_INTERVALS, MIN_MS } from './rhythm.js'
import { TopicHabits } from './topic-habits.js'

// A recording may hold millions of messages. Samples of it show which topics are suspect, and only those are read closely.

const NEWEST_MESSAGES = 20_000
const SAMPLES = 12
const SAMPLE_MESSAGES = 2000
const CLOSE_MESSAGES = 30_000
/** Of each kind: quiet, changed and rare. */
const MAX_SUSPECTS = 200
const SLOW_MS = 100_000
/** A topic with fewer messages in the samples cannot be judged from them. */
const RARE_MESSAGES = 20

export interface Learned {
  habits: TopicHabits
  /** Set if only the newest messages were read: the topics that the samples leave open to each finding. */
  silent?: Set<string>
  changed?: Set<string>
}

/** Learns from `since` to the end of doctor's range. `whole` is false if some topics or times were left out. */
export async function learnHabits(
  context: PayloadCheckContext,
  since: number,
): Promise<{ parts: Learned[]; whole: boolean }> {
  const { source, payloads, range, slices } = context
  /** Returns when the messages begin, if the limit left earlier ones out. */
  async function read(habits: TopicHabits, query: Partial<PastQuery>, stopIfCut = false): Promise<number | undefined> {
    let cutAt: number | undefined
    for await (const lines of source.past({ since, until: range.until, connections: true, ...query }, slices.signal)) {
      for (const line of lines) if (line.type === 'gap' && line.reason === 'limit') cutAt = Date.parse(line.until)
      if (stopIfCut && cutAt !== undefined) break
      await habits.take(lines, slices)
    }
    return cutAt
  }

  // These sources read all their lines for any question, so samples would only cost more.
  const isList = source.info.kind === 'file' || source.info.kind === 'subscriber'
  const all = new TopicHabits(payloads)
  const cutAt = await read(all, { limit: isList ? undefined : NEWEST_MESSAGES }, true)
  if (cutAt === undefined) return { parts: [{ habits: all }], whole: !all.full }

  const survey = new TopicHabits(payloads)
  let from = Math.max(since, await firstMessageAt(context, since))
  const span = cutAt - from
  for (let left = SAMPLES - 1; left >= 0; left--) {
    // The samples lie closer together towards the present.
    const until = Math.floor(cutAt - 1 - span * (left / (SAMPLES - 0.9)) ** 2)
    await read(survey, { since: from, until, limit: SAMPLE_MESSAGES })
    from = until + 1
  }
  await read(survey, { since: from, limit: NEWEST_MESSAGES })

  const { groups, changed } = suspectsOf(survey, context)
  const parts: Learned[] = []
  for (const filters of groups) {
    const habits = new TopicHabits(payloads)
    const isCut = (await read(habits, { filters, limit: CLOSE_MESSAGES })) !== undefined
    // An inverter that sends each second may have only today's run in this reading. The samples show last night's pause.
    const steady = [...habits.topics].filter(([name, { rhythm }]) =>
      survey.topics.get(name)?.rhythm.neverPaused(rhythm.period),
    )
    parts.push(isCut ? { habits, silent: new Set(steady.map(([name]) => name)), changed } : { habits })
  }
  return { parts, whole: false }
}

async function firstMessageAt({ source, range, slices }: PayloadCheckContext, since: number): Promise<number> {
  for await (const lines of source.past({ since, until: range.until }, slices.signal))
    for (const line of lines) if (line.type === 'message') return Date.parse(line.time)
  return since
}

/** The topics to read closely, in groups of one pace, so that a fast one does not use up a slow one's share. */
function suspectsOf(
  survey: TopicHabits,
  { present, range }: PayloadCheckContext,
): { groups: string[][]; changed: Set<string> } {
  const [steady, quiet, changed, rare]: string[][] = [[], [], [], []]
  for (const [name, { rhythm, shape }] of survey.topics) {
    if (shape.changes(() => true).length > 0) changed.push(name)
    if (!rhythm.isIrregular && range.until - rhythm.lastAt > rhythm.tolerance)
      (rhythm.isSteady ? steady : quiet).push(name)
    else if (rhythm.messages < RARE_MESSAGES) rare.push(name)
  }
  for (const { name, count, lastAt } of present.topics())
    if (count >= MIN_INTERVALS && !survey.topics.has(name)) (range.until - lastAt > MIN_MS ? quiet : rare).push(name)
  const senderOf = (name: string): string | undefined =>
    (survey.topics.get(name)?.rhythm.from ?? present.topicNamed(name)?.origin)?.clientId
  const first = (names: string[]): string[] =>
    inTurns(
      names.filter((name) => filterFault(name) === undefined),
      senderOf,
    ).slice(0, MAX_SUSPECTS)
  const groups = new Map<number | 'rare', string[]>()
  const suspects = new Set([...first([...steady, ...quiet]), ...first(changed)])
  for (const topic of new Set([...suspects, ...first(rare)])) {
    const period = Math.min(survey.topics.get(topic)?.rhythm.period || SLOW_MS, SLOW_MS)
    const pace = suspects.has(topic) ? Math.floor(Math.log10(period)) : 'rare'
    if (!groups.get(pace)?.push(topic)) groups.set(pace, [topic])
  }
  return { groups: [...groups.values()], changed: new Set(changed) }
}

/** Each sender's first topic, then each one's second, so that a sender with many does not crowd out the others. */
function inTurns(names: string[], senderOf: (name: string) => string | undefined): string[] {
  const turns = new Map<string | undefined, number>()
  const ranked = names.map((name) => {
    const turn = turns.get(senderOf(name)) ?? 0
    turns.set(senderOf(name), turn + 1)
    return { name, turn }
  })
  return ranked.sort((one, other) => one.turn - other.turn).map(({ name }) => name)
}
