import { Counter, Gauge, Registry } from 'prom-client'
import type { Figure } from './figures.js'

/** Prometheus wants seconds, and keeps `_count` for histograms. */
function metricName({ name, section }: Figure): string {
  const words = name.replace(/\/count$/, '').replace(/\/ms$/, '/seconds')
  return `hubctl_${words.replace(/\W/g, '_')}${section === 'metrics' ? '_total' : ''}`
}

/** The figures as they are now, in Prometheus's text format. */
export async function expose(figures: Figure[]): Promise<string> {
  const registry = new Registry()
  for (const figure of figures) {
    const { name, section, help, label } = figure
    const settings = { name: metricName(figure), help, labelNames: label ? [label] : [], registers: [registry] }
    const series = section === 'metrics' ? new Counter(settings) : new Gauge(settings)
    const value = figure.read()
    if (typeof value === 'number') series.inc(name.endsWith('/ms') ? value / 1000 : value)
    else for (const [key, member] of Object.entries(value)) series.inc({ [String(label)]: key }, member)
  }
  return registry.metrics()
}
