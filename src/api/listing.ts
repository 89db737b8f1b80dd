import { z } from 'zod'
import type { LineSink } from '../pacing/line-sink.js'
import { sendEach } from '../pacing/line-sink.js'
import { Slices } from '../pacing/slices.js'
import type { StreamName } from './client/operation-types.js'
import { askAll, askWholeCluster } from './cluster/nodes.js'
import type { ApiContext } from './context.js'
import type { Call, CallHandlers, Operation, Page, ResultOperation, StreamOperation } from './operation.js'
import { NoAnswer } from './protocol.js'

const DEFAULT_PAGE = 100
const MAX_PAGE = 1000

type SortKey = string | number
type Keyed<Item> = { item: Item; key: SortKey; tie: SortKey }
/** One node's part of a cluster-wide list: its total, then its first rows. */
type NodeRows<Row> = [total: number, ...rows: Keyed<Row>[]]
type Items<Item> = Iterable<Item | undefined>

const pagingInput = <Sort extends string>(sorts: Sort[]) =>
  z.strictObject({
    search: z.string().optional().describe('Only rows that contain this text, ignoring case.'),
    sort: z.enum(sorts).default(sorts[0]).describe('Text sorts from A to Z, numbers from the highest down.'),
    reverse: z.boolean().default(false),
    offset: z.int().min(0).default(0),
    limit: z.int().min(0).optional().describe(`A page has ${DEFAULT_PAGE} by default, and at most ${MAX_PAGE}.`),
  })

/** `node` is set in cluster-wide lists. */
export type OnNode = { node?: string }

type Paging<Sort extends string> = ReturnType<typeof pagingInput<Sort>>
type ListInput<Shape extends z.ZodRawShape, Sort extends string> = z.ZodObject<Shape & Paging<Sort>['shape']>

/** How a list's items are found, sorted and shown. */
export interface ListRows<Context, Filters, Item, Sort extends string, Row> {
  /** Iterated across turns. Yield `undefined` for filtered-out items, so that skipping them is sliced too. */
  items(context: Context, filters: Filters): Items<Item> | Promise<Items<Item>>
  /** What `search` looks in. */
  text(item: Item): string
  /** The first is the default, and breaks ties. */
  sorts: Record<Sort, (item: Item, context: Context) => SortKey>
  /** Called only for items that are sent. Return `undefined` for an item that no longer exists. */
  row(item: Item, context: Context): Row | undefined
}

export interface ListDefinition<Shape extends z.ZodRawShape, Item, Sort extends string, Row>
  extends ListRows<ApiContext, z.output<z.ZodObject<Shape>>, Item, Sort, Row> {
  path: string
  summary: string
  /** Fields of the input besides `search`, `sort`, `reverse`, `offset` and `limit`. One may be `cluster`. */
  filters: Shape
  /** Used when the input does not ask for the whole cluster. */
  across?: Operation['across']
}

function compareKeys(a: SortKey, b: SortKey): number {
  if (a === b) return 0
  return a < b === (typeof a === 'string') ? -1 : 1
}

/** For `items`: replaces each unwanted item with `undefined`. */
export function* only<Item>(items: Iterable<Item>, wanted: (item: Item) => boolean): Items<Item> {
  for (const item of items) yield wanted(item) ? item : undefined
}

async function pageOf<Item>(
  keyed: Keyed<Item>[],
  { reverse, offset }: z.output<Paging<string>>,
  limit: number,
  slices: Slices,
): Promise<Page<Keyed<Item>>> {
  const direction = reverse ? -1 : 1
  const sorted = await slices.sort(
    keyed,
    (a, b) => direction * (compareKeys(a.key, b.key) || compareKeys(a.tie, b.tie)),
    offset + limit,
  )
  return { total: keyed.length, offset, items: sorted.slice(offset) }
}

/** `select` gives at most `limit` items from the offset on. */
function handlersOf<Context, Item, Row>(
  select: (context: Context, limit: number, slices: Slices, input: z.output<Paging<string>>) => Promise<Page<Item>>,
  rowOf: (item: Item, context: Context) => Row | undefined,
) {
  return {
    async run(context: Context, given: object, signal: AbortSignal): Promise<Page<Row>> {
      const input = given as z.output<Paging<string>>
      const slices = new Slices(signal)
      const page = await select(context, Math.min(input.limit ?? DEFAULT_PAGE, MAX_PAGE), slices, input)
      const items: Row[] = []
      await slices.each(page.items, (item) => {
        const row = rowOf(item, context)
        if (row !== undefined) items.push(row)
      })
      return { ...page, items }
    },
    async stream(context: Context, given: object, sink: LineSink<Row>): Promise<void> {
      const input = given as z.output<Paging<string>>
      const slices = new Slices(sink.signal)
      const { items, unanswered = [] } = await select(context, input.limit ?? Infinity, slices, input)
      await sendEach(items, (item) => rowOf(item, context), sink, slices)
      if (unanswered.length > 0) throw new NoAnswer(unanswered)
    },
  }
}

/** Each node sorts its own rows, and sends only as many as could appear in the merged page. */
function mergedBy(ask: typeof askAll, { name, given, signal }: Call): CallHandlers {
  return handlersOf(
    async (context: ApiContext, limit, slices, input) => {
      const first = { ...given, offset: 0, limit: Number.isFinite(limit) ? input.offset + limit : undefined }
      const { answers, unanswered } = await ask(context, (api) => api.all(name as StreamName, first, signal))
      const parts = answers.map(({ answer }) => answer as unknown as NodeRows<object>)
      const page = await pageOf(
        parts.flatMap(([, ...rows]) => rows),
        input,
        limit,
        slices,
      )
      return { ...page, total: parts.reduce((sum, [total]) => sum + total, 0), unanswered }
    },
    ({ item }) => item,
  )
}

/** A stream waits for takeovers, so that it has every row. A page does not, because `top` polls for pages. */
const merged = (call: Call): CallHandlers => ({
  run: mergedBy(askAll, call).run,
  stream: mergedBy(askWholeCluster, call).stream,
})

function selectorOf<Context, Filters, Item, Sort extends string>(
  list: ListRows<Context, Filters, Item, Sort, unknown>,
) {
  const sorts = Object.keys(list.sorts) as Sort[]
  return async (context: Context, limit: number, slices: Slices, given: object): Promise<Page<Keyed<Item>>> => {
    const input = given as Filters & z.output<Paging<string>>
    const { search, sort } = input
    const wanted = search?.toLowerCase()
    const [keyOf, tieOf] = [list.sorts[sort as Sort], list.sorts[sorts[0]]]
    // Sort keys are read once, because counters change while the sort pauses.
    const keyed: Keyed<Item>[] = []
    await slices.each(await list.items(context, input), (item) => {
      if (item === undefined || (wanted && !list.text(item).toLowerCase().includes(wanted))) return
      const key = keyOf(item, context)
      keyed.push({ item, key, tie: keyOf === tieOf ? key : tieOf(item, context) })
    })
    return pageOf(keyed, input, limit, slices)
  }
}

/** Answers a list's operation from other items than a broker's. */
export const listHandlers = <Context, Filters, Item, Sort extends string, Row>(
  list: ListRows<Context, Filters, Item, Sort, Row>,
): CallHandlers<Context> => handlersOf(selectorOf(list), ({ item }, context: Context) => list.row(item, context))

/** A list that is filtered and sorted in slices. Called, it gives one page; streamed, every row. */
export function listing<Shape extends z.ZodRawShape, Item, Sort extends string, Row extends object>(
  list: ListDefinition<Shape, Item, Sort, Row>,
): ResultOperation<ListInput<Shape, Sort>, Page<Row & OnNode>> & StreamOperation<ListInput<Shape, Sort>, Row & OnNode> {
  type Input = z.output<z.ZodObject<Shape>> & z.output<Paging<string>>
  const sorts = Object.keys(list.sorts) as Sort[]

  const select = selectorOf(list)
  return {
    method: 'GET',
    path: list.path,
    summary: list.summary,
    input: z.strictObject({ ...list.filters, ...pagingInput(sorts).shape }),
    ...handlersOf(select, ({ item }, context: ApiContext) => list.row(item, context)),
    across: (context, call) => (call.input.cluster ? merged(call) : list.across?.(context, call)),
    async part(context, input, sink) {
      const slices = new Slices(sink.signal)
      const { total, items } = await select(context, (input as Input).limit ?? Infinity, slices, input)
      const lineOf = ({ item, key, tie }: Keyed<Item>): Keyed<Row & OnNode> | undefined => {
        const row = list.row(item, context)
        return row && { item: { ...row, node: context.config.name }, key, tie }
      }
      sink.write(total)
      await sendEach(items, lineOf, sink, slices)
    },
  }
}
