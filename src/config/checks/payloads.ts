import { readProtoFile } from '../../payload/formats/proto-file.js'
import { FORMATS, isBuiltIn } from '../../payload/rules.js'
import { covers } from '../../topics/filter.js'
import type { Config } from '../config.js'
import type { Report } from '../diagnostic.js'
import type { Settings } from '../schema/schema.js'
import { suggestKey } from '../schema/suggest.js'

/** Checks the `payloads` rules, and reads their schemas into the config. */
export function checkPayloads({ payloads }: Settings, config: Config, report: Report): void {
  payloads.forEach(({ topic, format, schema, type }, index) => {
    const path = ['payloads', index]
    // A plugin names its decoders only once it runs.
    const meant = suggestKey(format, Object.keys(FORMATS))
    if (!isBuiltIn(format) && (config.plugins.length === 0 || meant)) {
      const fix = meant ? `Did you mean ${meant}?` : `Use ${Object.keys(FORMATS).join(', ')}, or a plugin's decoder.`
      report[config.plugins.length === 0 ? 'error' : 'warning']([...path, 'format'], 'is not a built-in format', fix)
    }
    if (schema !== undefined && format !== 'protobuf')
      report.error([...path, 'schema'], 'only the format protobuf takes a schema', 'Leave it out.')
    else if (schema !== undefined)
      config.payloads[index].schema = report.attempt([...path, 'schema'], () => readProtoFile(schema, type))
    else if (type !== undefined && !report.failed(...path))
      report.error([...path, 'type'], 'a type needs a schema', 'Give the .proto file as schema.')
    const earlier = payloads.findIndex((other) => other && covers(other.topic, topic))
    if (earlier < index) {
      const message = `never applies, since the rule at ${report.where(['payloads', earlier])} matches first`
      report.warning(path, message, 'Put the narrower rule first.')
    }
  })
}
