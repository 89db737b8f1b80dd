import { Counter, Gauge, Registry } from 'prom-client'
import type { MetricDefinition } from './metrics.js'

/** Prometheus uses seconds, and reserves `_count` for histograms. */
function metricName({ name, section }: MetricDefinition): string {
  const words = name.replace(/\/count$/, '').replace(/\/ms$/, '/seconds')
  return `hubctl_${words.replace(/\W/g, '_')}${section === 'metrics' ? '_total' : ''}`
}

/** The current values in Prometheus's text format. */
export async function expose(definitions: MetricDefinition[]): Promise<string> {
  const registry = new Registry()
  for (const definition of definitions) {
    const { name, section, help, label } = definition
    const settings = { name: metricName(definition), help, labelNames: label ? [label] : [], registers: [registry] }
    const series = section === 'metrics' ? new Counter(settings) : new Gauge(settings)
    const value = definition.read()
    if (typeof value === 'number') series.inc(name.endsWith('/ms') ? value / 1000 : value)
    else for (const [key, member] of Object.entries(value)) series.inc({ [String(label)]: key }, member)
  }
  return registry.metrics()
}
