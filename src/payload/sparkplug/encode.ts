import { messageOf } from '../../text/user-error.js'
import { isFields } from '../value.js'
import { packArray } from './arrays.js'
import { DATATYPES } from './model.js'
import { PAYLOAD } from './schema.js'

// Takes JSON in the form that `decodeSparkplug` gives.

type Given = Record<string, unknown>

const INTEGER_TYPE = /^(U?)Int(\d+)$/
const METRIC_KEYS = 'name alias datatype value timestamp historical transient properties metadata'

export function encodeSparkplug(value: unknown): Uint8Array {
  const { timestamp, seq, metrics = [], uuid, body } = objectOf(value, 'timestamp seq metrics uuid body')
  const wire = {
    timestamp: unsigned(timestamp),
    seq: unsigned(seq),
    metrics: listOf(metrics).map(metricOf),
    uuid,
    body,
  }
  return PAYLOAD.encode(PAYLOAD.fromObject(wire)).finish()
}

function refuse(value: unknown, wanted: string): never {
  throw new Error(`${typeof value === 'object' && value !== null ? 'a list or object' : value} is not ${wanted}`)
}

function objectOf(value: unknown, keys?: string): Given {
  if (!isFields(value)) refuse(value, 'an object')
  const known = keys?.split(' ')
  const unknown = known && Object.keys(value).find((key) => !known.includes(key))
  if (unknown !== undefined) throw new Error(`"${unknown}" is not one of ${known?.join(', ')}`)
  return value
}

const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : refuse(value, 'a list'))

const unsigned = (value: unknown): string | undefined =>
  value === undefined ? undefined : String(checked(value, 'UInt64'))

function typeNumber(datatype: unknown): number {
  const number = DATATYPES.findIndex((name) => name.toLowerCase() === String(datatype).toLowerCase())
  return number > 0 ? number : refuse(datatype, 'a Sparkplug datatype')
}

function inferType(value: unknown): string {
  if (typeof value === 'boolean') return 'Boolean'
  if (typeof value === 'string') return 'String'
  if (typeof value === 'bigint') return value < 2n ** 63n ? 'Int64' : 'UInt64'
  if (typeof value === 'number') return Number.isSafeInteger(value) ? 'Int64' : 'Double'
  throw new Error('its value needs a datatype')
}

function metricOf(given: unknown): Given {
  const { alias, datatype, value, timestamp, properties, ...rest } = objectOf(given, METRIC_KEYS)
  try {
    if (rest.name === undefined && alias === undefined) throw new Error('it needs a name or an alias')
    return {
      ...rest,
      alias: unsigned(alias),
      timestamp: unsigned(timestamp),
      properties: properties === undefined ? undefined : propertiesOf(properties),
      ...typedValue(value, datatype),
    }
  } catch (error) {
    throw new Error(`metric ${rest.name ?? alias ?? 'without a name'}: ${messageOf(error)}`)
  }
}

function propertiesOf(given: unknown): Given {
  const properties = objectOf(given)
  const wireOf = (value: unknown): Given => {
    if (isFields(value)) return { type: typeNumber('PropertySet'), set: propertiesOf(value) }
    if (Array.isArray(value)) return { type: typeNumber('PropertySetList'), sets: { items: value.map(propertiesOf) } }
    // The one property that the specification defines, Quality, is an Int32.
    return typedValue(value, value === null ? 'String' : value === (Number(value) | 0) ? 'Int32' : undefined)
  }
  return { keys: Object.keys(properties), values: Object.values(properties).map(wireOf) }
}

function typedValue(value: unknown, datatype: unknown): Given {
  const type = typeNumber(datatype ?? inferType(value))
  return value === null || value === undefined
    ? { type, isNull: true }
    : { type, ...valueField(value, DATATYPES[type]) }
}

/** The one field of the wire that holds this value. */
function valueField(value: unknown, datatype: string): Given {
  if (datatype === 'Template') return { template: templateOf(value) }
  if (datatype === 'DataSet') return { dataSet: dataSetOf(value) }
  if (datatype.endsWith('Array')) {
    const itemType = datatype.replace('Array', '')
    const items = listOf(value).map((item) => checked(item, itemType))
    return { bytes: packArray(itemType, items) }
  }
  const scalar = checked(value, datatype)
  if (datatype === 'Bytes' || datatype === 'File') return { bytes: scalar }
  if (typeof scalar === 'number') return { [datatype.toLowerCase()]: scalar }
  if (typeof scalar !== 'bigint') return { [typeof scalar]: scalar }
  if (/64|DateTime/.test(datatype)) return { long: BigInt.asUintN(64, scalar).toString() }
  return { int: Number(BigInt.asUintN(32, scalar)) }
}

function checked(value: unknown, datatype: string): string | number | bigint | boolean {
  const wrong = (): never => refuse(value, `a valid ${datatype}`)
  const [, isUnsigned, bits] = INTEGER_TYPE.exec(datatype === 'DateTime' ? 'UInt64' : datatype) ?? []
  if (bits !== undefined) {
    const integer = typeof value !== 'object' && /^-?\d+$/.test(String(value)) ? BigInt(String(value)) : wrong()
    return (isUnsigned ? BigInt.asUintN : BigInt.asIntN)(Number(bits), integer) === integer ? integer : wrong()
  }
  if (datatype === 'Float' || datatype === 'Double')
    return /number|bigint/.test(typeof value) || /^(NaN|-?Infinity)$/.test(String(value)) ? Number(value) : wrong()
  if (datatype === 'Boolean') return typeof value === 'boolean' ? value : wrong()
  return typeof value === 'string' && !datatype.startsWith('PropertySet') ? value : wrong()
}

function templateOf(value: unknown): Given {
  const {
    metrics = [],
    parameters = [],
    ...rest
  } = objectOf(value, 'templateRef version isDefinition metrics parameters')
  return { ...rest, metrics: listOf(metrics).map(metricOf), parameters: listOf(parameters).map(metricOf) }
}

function dataSetOf(value: unknown): Given {
  const given = objectOf(value, 'columns types rows')
  const [columns, types] = [listOf(given.columns), listOf(given.types).map(typeNumber)]
  const rows = listOf(given.rows).map(listOf)
  if ([types, ...rows].some(({ length }) => length !== columns.length))
    throw new Error('a DataSet needs a type for each column, and a value in each row')
  const cellOf = (cell: unknown, index: number): Given =>
    cell === null ? {} : valueField(cell, DATATYPES[types[index]])
  return { width: columns.length, columns, types, rows: rows.map((row) => ({ cells: row.map(cellOf) })) }
}
