import { z } from 'zod'
import type { Hub } from '../hub.js'
import type { Page, ResultOperation, StreamOperation } from './operation.js'
import { Slices } from './slices.js'

const DEFAULT_PAGE = 100
const MAX_PAGE = 1000

type SortKey = string | number
type Items<Item> = Iterable<Item | undefined>

const pagingInput = <Sort extends string>(sorts: Sort[]) =>
  z.strictObject({
    search: z.string().optional().describe('Only those that hold this text, in any letter case.'),
    sort: z.enum(sorts).default(sorts[0]).describe('Text sorts from A to Z, numbers from the highest down.'),
    reverse: z.boolean().default(false),
    offset: z.int().min(0).default(0),
    limit: z.int().min(0).optional().describe(`A page has ${DEFAULT_PAGE} by default, and at most ${MAX_PAGE}.`),
  })

type Paging<Sort extends string> = ReturnType<typeof pagingInput<Sort>>
type ListInput<Shape extends z.ZodRawShape, Sort extends string> = z.ZodObject<Shape & Paging<Sort>['shape']>

export interface ListDefinition<Shape extends z.ZodRawShape, Item, Sort extends string, Row> {
  path: string
  summary: string
  /** Fields of the input besides `search`, `sort`, `reverse`, `offset` and `limit`. */
  filters: Shape
  /** Read across turns. Yield `undefined` for what a filter leaves out, so that passing over it is sliced too. */
  items(hub: Hub, filters: z.output<z.ZodObject<Shape>>): Items<Item> | Promise<Items<Item>>
  /** What `search` looks in. */
  text(item: Item): string
  /** The first is the default, and breaks ties. */
  sorts: Record<Sort, (item: Item, hub: Hub) => SortKey>
  /** Made only for what is sent. `undefined` leaves out an item that has gone meanwhile. */
  row(item: Item, hub: Hub): Row | undefined
}

function compareKeys(a: SortKey, b: SortKey): number {
  if (a === b) return 0
  return a < b === (typeof a === 'string') ? -1 : 1
}

/** For `items`: what the test refuses becomes `undefined`. */
export function* only<Item>(items: Iterable<Item>, wanted: (item: Item) => boolean): Items<Item> {
  for (const item of items) yield wanted(item) ? item : undefined
}

/** A list that is filtered and sorted in slices. Called, it gives one page; streamed, every row. */
export function listing<Shape extends z.ZodRawShape, Item, Sort extends string, Row>(
  list: ListDefinition<Shape, Item, Sort, Row>,
): ResultOperation<ListInput<Shape, Sort>, Page<Row>> & StreamOperation<ListInput<Shape, Sort>, Row> {
  type Input = z.output<z.ZodObject<Shape>> & z.output<Paging<string>>
  const sorts = Object.keys(list.sorts) as Sort[]

  async function select(hub: Hub, input: Input, limit: number, slices: Slices): Promise<Page<Item>> {
    const { search, sort, reverse, offset } = input
    const wanted = search?.toLowerCase()
    const [keyOf, tieOf] = [list.sorts[sort as Sort], list.sorts[sorts[0]]]
    // Keys are taken once, since counters move while the sort pauses.
    const keyed: { item: Item; key: SortKey; tie: SortKey }[] = []
    await slices.each(await list.items(hub, input), (item) => {
      if (item === undefined || (wanted && !list.text(item).toLowerCase().includes(wanted))) return
      const key = keyOf(item, hub)
      keyed.push({ item, key, tie: keyOf === tieOf ? key : tieOf(item, hub) })
    })
    const direction = reverse ? -1 : 1
    const sorted = await slices.sort(
      keyed,
      (a, b) => direction * (compareKeys(a.key, b.key) || compareKeys(a.tie, b.tie)),
      offset + limit,
    )
    return { total: keyed.length, offset, items: sorted.slice(offset).map(({ item }) => item) }
  }

  return {
    method: 'GET',
    path: list.path,
    summary: list.summary,
    input: z.strictObject({ ...list.filters, ...pagingInput(sorts).shape }),
    async run(hub, given, signal) {
      const input = given as Input
      const slices = new Slices(signal)
      const page = await select(hub, input, Math.min(input.limit ?? DEFAULT_PAGE, MAX_PAGE), slices)
      const items: Row[] = []
      await slices.each(page.items, (item) => {
        const row = list.row(item, hub)
        if (row !== undefined) items.push(row)
      })
      return { ...page, items }
    },
    async stream(hub, given, sink) {
      const input = given as Input
      const slices = new Slices(sink.signal)
      for (const item of (await select(hub, input, input.limit ?? Infinity, slices)).items) {
        const row = list.row(item, hub)
        if (row !== undefined) sink.write(row)
        if (sink.congested) await sink.drained()
        if (slices.due()) await slices.pause()
      }
    },
  }
}
