import type { PluginDecoders } from '../../payload/content.js'
import type { ContextLine } from '../../payload/decoder.js'
import type { PayloadRule } from '../../payload/rules.js'
import type { SparkplugLine } from '../../payload/sparkplug/births.js'
import { filterOf, parseSparkplugTopic, type SparkplugTopic } from '../../payload/sparkplug/topic.js'
import { overlaps } from '../../topics/filter.js'
import type { BirthLog } from './birth-log.js'

/** What a source knows that its readers need in order to decode. */
export interface PayloadContext {
  rules(): PayloadRule[]
  readonly births: Pick<BirthLog, 'since' | 'added' | 'keeps'>
  readonly plugins: PluginDecoders
}

/** Whether these filters may match a message of the line's node or device. */
export function concerns(line: SparkplugLine, filters: string[] = []): boolean {
  const topic = parseSparkplugTopic(line.topic) as SparkplugTopic
  const owner = filterOf(topic, topic.device)
  return filters.length === 0 || filters.some((filter) => overlaps(filter, owner))
}

/** What a reader of these topics needs, from a time on the wall clock. */
export async function contextLines(
  context: PayloadContext,
  filters: string[] | undefined,
  since: number,
): Promise<ContextLine[]> {
  const births = await context.births.since(since)
  return [{ type: 'formats', rules: context.rules() }, ...births.filter((line) => concerns(line, filters))]
}

/** For a source that has no plugins. */
export const contextOf = (births: PayloadContext['births'], rules: PayloadRule[] = []): PayloadContext => ({
  rules: () => rules,
  births,
  plugins: async (requests) => requests.map(() => ({ decodeError: "its decoder is a running broker's plugin" })),
})

/** For a bundle, which must not have what the data folder may not. */
export function withoutUnrecorded(context: PayloadContext): PayloadContext {
  const { births, plugins } = context
  const keeps = (topics: string): boolean => births.keeps(topics)
  const since = async (at: number): Promise<SparkplugLine[]> =>
    (await births.since(at)).filter(({ topic }) => keeps(topic))
  return { rules: () => context.rules(), plugins, births: { added: births.added, keeps, since } }
}
