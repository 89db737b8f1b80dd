import { filterFault } from '../../../topics/filter.js'
import type { PastQuery } from '../../source/event-source.js'
import type { PayloadCheckContext } from './context.js'
import { MIN_MS } from './rhythm.js'
import { TopicHabits } from './topic-habits.js'

// A recording may hold millions of messages. Samples of it show which topics are suspect, and only those are read closely.

const NEWEST_MESSAGES = 20_000
const SAMPLES = 12
const SAMPLE_MESSAGES = 2000
const CLOSE_MESSAGES = 30_000
const MAX_SUSPECTS = 200
const MIN_MESSAGES = 12

export interface Learned {
  habits: TopicHabits
  /** The topics that may be judged, if not all. */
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

  const { silent, changed } = suspectsOf(survey, context)
  // Topics of one pace are read together, so that a fast one does not use up a slow one's share.
  const byPace = new Map<number, string[]>()
  for (const topic of new Set([...silent, ...changed])) {
    const pace = Math.floor(Math.log10(Math.min(survey.topics.get(topic)?.rhythm.period || 1e5, 1e5)))
    byPace.set(pace, [...(byPace.get(pace) ?? []), topic])
  }
  const parts: Learned[] = []
  for (const filters of byPace.values()) {
    parts.push({ habits: new TopicHabits(payloads), silent, changed })
    await read(parts[parts.length - 1].habits, { filters, limit: CLOSE_MESSAGES })
  }
  return { parts, whole: false }
}

async function firstMessageAt({ source, range, slices }: PayloadCheckContext, since: number): Promise<number> {
  for await (const lines of source.past({ since, until: range.until }, slices.signal))
    for (const line of lines) if (line.type === 'message') return Date.parse(line.time)
  return since
}

function suspectsOf(
  survey: TopicHabits,
  { present, range }: PayloadCheckContext,
): Record<'silent' | 'changed', Set<string>> {
  const quiet: { name: string; weight: number }[] = []
  const changed: string[] = []
  for (const [name, { rhythm, shape }] of survey.topics) {
    if (!rhythm.isIrregular && range.until - rhythm.lastAt > rhythm.tolerance)
      quiet.push({ name, weight: rhythm.isSteady ? Infinity : rhythm.lastAt - rhythm.firstAt })
    if (shape.changes(() => true).length > 0) changed.push(name)
  }
  // A slow topic may be in no sample.
  for (const { name, count, lastAt } of present.topics())
    if (count > MIN_MESSAGES && range.until - lastAt > MIN_MS && !survey.topics.has(name))
      quiet.push({ name, weight: count })
  const first = (names: string[]): Set<string> =>
    new Set(names.filter((name) => filterFault(name) === undefined).slice(0, MAX_SUSPECTS))
  return {
    silent: first(quiet.sort((one, other) => other.weight - one.weight || 0).map(({ name }) => name)),
    changed: first(changed),
  }
}
