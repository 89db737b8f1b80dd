import { expand } from '../formats/compression.js'
import { longValue } from '../formats/protobuf-numbers.js'
import { BoundedReader } from '../formats/protobuf-reader.js'
import { bufferOf, doubleValue, type Fields, floatValue, setField, type Value, ValueCounter } from '../value.js'
import { unpackArray } from './arrays.js'
import { DATATYPES, type Metric, membersOf, type SparkplugPayload, type Template } from './model.js'
import { PAYLOAD, type WireMetric, type WirePayload, type WireProperties, type WireValue } from './schema.js'

/** The `uuid` of a payload whose body is another payload, compressed. */
const COMPRESSED = 'SPBV1.0_COMPRESSED'
const SIGN_SHIFTS: Record<string, number | undefined> = { Int8: 24, Int16: 16, Int32: 0 }

/** The metrics of a birth, or the members of one of its templates. */
export class Definitions {
  private readonly byAlias = new Map<Metric['alias'], Metric>()
  private readonly byName = new Map<Metric['name'], Metric>()
  private readonly members = new Map<Metric, Definitions>()

  constructor(metrics: Metric[]) {
    for (const metric of metrics) {
      if (metric.name === undefined) continue
      this.byName.set(metric.name, metric)
      if (metric.alias !== undefined) this.byAlias.set(metric.alias, metric)
      const members = membersOf(metric)
      if (members) this.members.set(metric, new Definitions(members))
    }
  }

  find(name: Metric['name'], alias: Metric['alias']): Metric | undefined {
    return name === undefined ? this.byAlias.get(alias) : this.byName.get(name)
  }

  within(template: Metric | undefined): Definitions | undefined {
    return template && this.members.get(template)
  }
}

/** A field that was not sent has its default on the prototype. */
const sent = Object.hasOwn

const readWire = (bytes: Buffer): WirePayload => PAYLOAD.decode(new BoundedReader(bytes)) as unknown as WirePayload

/** `birth` supplies the names and datatypes that the payload leaves out. */
export function decodeSparkplug(bytes: Buffer, birth?: Definitions): SparkplugPayload {
  const outer = readWire(bytes)
  const wire = outer.uuid === COMPRESSED && outer.body ? readWire(expand(outer.body)) : outer
  const { timestamp, seq, uuid, body } = wire
  const payload: Partial<SparkplugPayload> = {}
  if (timestamp && sent(wire, 'timestamp')) payload.timestamp = longValue(timestamp)
  if (seq && sent(wire, 'seq')) payload.seq = longValue(seq)
  if (uuid) payload.uuid = uuid
  if (body?.length) payload.body = bufferOf(body).toString('base64')
  // Protobuf skips unknown fields, so some text would pass as an empty payload.
  if (wire.metrics.length === 0 && Object.keys(payload).length === 0) throw new Error('it has none of its fields')
  return Object.assign(payload, { metrics: new MetricReader().metrics(wire.metrics, birth, 0) })
}

/** Converts the metrics of one payload. */
class MetricReader {
  private readonly counter = new ValueCounter()

  metrics(wires: WireMetric[], birth: Definitions | undefined, depth: number): Metric[] {
    return wires.map((wire) => this.metric(wire, birth, depth))
  }

  private metric(wire: WireMetric, birth: Definitions | undefined, depth: number): Metric {
    const alias = wire.alias && sent(wire, 'alias') ? longValue(wire.alias) : undefined
    const defined = birth?.find(wire.name || undefined, alias)
    const name = wire.name || defined?.name
    const datatype = wire.template ? 'Template' : wire.type ? DATATYPES[wire.type] : defined?.datatype
    const metric = {} as Metric
    if (name !== undefined) metric.name = name
    if (alias !== undefined) metric.alias = alias
    if (datatype !== undefined) metric.datatype = datatype
    metric.value = this.value(wire, datatype, depth, birth?.within(defined))
    if (wire.timestamp && sent(wire, 'timestamp')) metric.timestamp = longValue(wire.timestamp)
    if (wire.historical) metric.historical = true
    if (wire.transient) metric.transient = true
    if (wire.properties) metric.properties = this.properties(wire.properties, depth + 1)
    if (wire.metadata) metric.metadata = metadataOf(wire.metadata)
    return metric
  }

  private value(wire: WireValue, datatype: string | undefined, depth: number, members?: Definitions): Value {
    this.counter.add(depth)
    if (wire.isNull) return null
    if (wire.template) return this.template(wire.template, members, depth + 3)
    if (datatype === 'Template') return null
    if (wire.dataSet) return this.dataSet(wire.dataSet, depth + 3)
    if (wire.set) return this.properties(wire.set, depth + 1)
    if (wire.sets) return wire.sets.items.map((item) => this.properties(item, depth + 2))
    if (!wire.bytes || !sent(wire, 'bytes')) return scalarOf(wire, datatype)
    const bytes = Buffer.from(wire.bytes)
    if (!datatype?.endsWith('Array')) return bytes.toString('base64')
    return unpackArray(datatype.replace('Array', ''), bytes, this.counter)
  }

  private template(
    wire: NonNullable<WireValue['template']>,
    members: Definitions | undefined,
    depth: number,
  ): Template {
    const template: Template = { metrics: this.metrics(wire.metrics, members, depth) }
    if (wire.templateRef) template.templateRef = wire.templateRef
    if (wire.version) template.version = wire.version
    if (wire.isDefinition) template.isDefinition = true
    if (wire.parameters.length > 0) template.parameters = this.metrics(wire.parameters, undefined, depth)
    return template
  }

  private dataSet({ columns, types, rows }: NonNullable<WireValue['dataSet']>, depth: number): Fields {
    this.counter.add(depth, columns.length + types.length + rows.length)
    const names = types.map((type) => DATATYPES[type] ?? DATATYPES[0])
    const values = rows.map(({ cells }) => cells.map((cell, index) => this.value(cell, names[index], depth)))
    return { columns, types: names, rows: values }
  }

  private properties({ keys, values }: WireProperties, depth: number): Fields {
    this.counter.add(depth)
    const fields: Fields = {}
    for (const [index, wire] of values.slice(0, keys.length).entries())
      setField(fields, keys[index], this.value(wire, DATATYPES[wire.type ?? 0], depth))
    return fields
  }
}

function metadataOf(wire: object): Fields {
  const entries = Object.entries(wire).map(([key, value]) => [
    key,
    typeof value === 'object' ? longValue(value) : value,
  ])
  return Object.fromEntries(entries)
}

/** Signed integers travel in unsigned fields, in two's complement. */
function scalarOf(wire: WireValue, datatype = ''): Value {
  const shift = SIGN_SHIFTS[datatype]
  if (sent(wire, 'int')) return shift === undefined ? (wire.int as number) : ((wire.int as number) << shift) >> shift
  if (wire.long && sent(wire, 'long')) {
    const { low, high } = wire.long
    return shift === undefined ? longValue({ low, high, unsigned: datatype !== 'Int64' }) : (low << shift) >> shift
  }
  if (sent(wire, 'float')) return floatValue(wire.float as number)
  if (sent(wire, 'double')) return doubleValue(wire.double as number)
  if (sent(wire, 'boolean')) return wire.boolean as boolean
  return sent(wire, 'string') ? (wire.string as string) : null
}
