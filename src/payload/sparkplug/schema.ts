import protobuf, { type Long } from 'protobufjs'

// The messages of Sparkplug B 3.0, by the field numbers of its chapter 6. The names are our own.

/** Every message that holds a scalar has these six fields in a row. */
const scalars = (first: number): string =>
  ['uint32 int', 'uint64 long', 'float float', 'double double', 'bool boolean', 'string string']
    .map((field, index) => `${field} = ${first + index};`)
    .join(' ')

const SOURCE = `
  edition = "2023";
  option features.repeated_field_encoding = EXPANDED;
  option features.utf8_validation = NONE;
  message Payload { uint64 timestamp = 1; repeated Metric metrics = 2; uint64 seq = 3; string uuid = 4; bytes body = 5; }
  message Metric {
    string name = 1; uint64 alias = 2; uint64 timestamp = 3; uint32 type = 4;
    bool historical = 5; bool transient = 6; bool isNull = 7; Metadata metadata = 8; Properties properties = 9;
    ${scalars(10)} bytes bytes = 16; DataSet dataSet = 17; Template template = 18;
  }
  message Metadata {
    bool multiPart = 1; string contentType = 2; uint64 size = 3; uint64 seq = 4;
    string fileName = 5; string fileType = 6; string md5 = 7; string description = 8;
  }
  message Properties { repeated string keys = 1; repeated Property values = 2; }
  message PropertiesList { repeated Properties items = 1; }
  message Property { uint32 type = 1; bool isNull = 2; ${scalars(3)} Properties set = 9; PropertiesList sets = 10; }
  message DataSet { uint64 width = 1; repeated string columns = 2; repeated uint32 types = 3; repeated Row rows = 4; }
  message Row { repeated Cell cells = 1; }
  message Cell { ${scalars(1)} }
  message Template {
    string version = 1; repeated Metric metrics = 2; repeated Parameter parameters = 3;
    string templateRef = 4; bool isDefinition = 5;
  }
  message Parameter { string name = 1; uint32 type = 2; ${scalars(3)} }
`

export const PAYLOAD = protobuf.parse(SOURCE, { keepCase: true }).root.lookupType('Payload')

/** A metric, property, parameter or cell: whichever of these fields its message has. */
export interface WireValue {
  name?: string
  type?: number
  isNull?: boolean
  int?: number
  long?: Long
  float?: number
  double?: number
  boolean?: boolean
  string?: string
  bytes?: Uint8Array
  dataSet?: { columns: string[]; types: number[]; rows: { cells: WireValue[] }[] }
  template?: {
    version?: string
    templateRef?: string
    isDefinition?: boolean
    metrics: WireMetric[]
    parameters: WireValue[]
  }
  set?: WireProperties
  sets?: { items: WireProperties[] }
}

export interface WireProperties {
  keys: string[]
  values: WireValue[]
}

export interface WireMetric extends WireValue {
  alias?: Long
  timestamp?: Long
  historical?: boolean
  transient?: boolean
  metadata?: object
  properties?: WireProperties
}

export interface WirePayload {
  timestamp?: Long
  metrics: WireMetric[]
  seq?: Long
  uuid?: string
  body?: Uint8Array
}
