import type { Fields, Value } from '../value.js'

/** In the order of their numbers on the wire. */
export const DATATYPES = `Unknown Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64 Float Double Boolean String DateTime
  Text UUID DataSet Bytes File Template PropertySet PropertySetList Int8Array Int16Array Int32Array Int64Array UInt8Array
  UInt16Array UInt32Array UInt64Array FloatArray DoubleArray BooleanArray StringArray DateTimeArray`.split(/\s+/)

export type Metric = {
  /** Missing if only an alias was sent, and no birth defines it. */
  name?: string
  alias?: number | string
  /** Missing if neither the message nor the birth gives it. An integer then shows as it travels, unsigned. */
  datatype?: string
  value: Value
  /** In ms since 1970, as is a DateTime. */
  timestamp?: number | string
  historical?: true
  transient?: true
  properties?: Fields
  metadata?: Fields
}

/** The value of a metric of the type Template. */
export type Template = {
  templateRef?: string
  version?: string
  isDefinition?: true
  metrics: Metric[]
  parameters?: Metric[]
}

export type SparkplugPayload = {
  timestamp?: number | string
  seq?: number | string
  metrics: Metric[]
  uuid?: string
  body?: string
}

export const membersOf = ({ datatype, value }: Metric): Metric[] | undefined =>
  datatype === 'Template' ? (value as Template | null)?.metrics : undefined

/** The value of a payload's metric. */
export const metricOf = ({ metrics }: SparkplugPayload, name: string): Value | undefined =>
  metrics.find((metric) => metric.name === name)?.value
