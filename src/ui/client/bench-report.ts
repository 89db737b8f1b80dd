import chalk from 'chalk'
import type { BenchResult, Load } from '../../client/bench/load.js'
import { formatBytes, formatCount, formatRate, plural } from '../layout/format.js'
import { renderFields } from '../layout/table.js'

const BAR_WIDTH = 30
const FAULTS = ['lost', 'repeated', 'reordered', 'corrupt'] as const

export function renderBar(done: number, total: number): string {
  const filled = Math.floor((BAR_WIDTH * done) / total)
  return `${'█'.repeat(filled)}${'░'.repeat(BAR_WIDTH - filled)} ${formatCount(done)} of ${formatCount(total)}`
}

function describeLoad({ shape, clients, qos, size, window, batch, persistent }: Load): string {
  const sessions = persistent ? ', persistent sessions' : ''
  if (shape === 'connections') return `${plural(clients, 'connection')}, ${window} opening at once${sessions}`
  const who = {
    pairs: plural(clients, 'pair'),
    'fan-in': `${plural(clients, 'publisher')} to one`,
    'fan-out': `one to ${plural(clients, 'subscriber')}`,
  }[shape]
  return `${who}, QoS ${qos}, ${formatBytes(size)}, window ${window}, batch ${batch}${sessions}`
}

export function renderBench(result: BenchResult): string {
  const { load, latencyMs: ms, brokerCpuUs, completed } = result
  const [one, many] = load.shape === 'connections' ? ['connection', 'connections'] : ['delivery', 'deliveries']
  const faults = FAULTS.filter((fault) => result[fault] > 0).map((fault) => `${formatCount(result[fault])} ${fault}`)
  const verified = completed === 0 || load.shape === 'connections' ? undefined : 'each once, in order and intact'
  return renderFields([
    ['broker', result.url],
    ['load', describeLoad(load)],
    [many, `${formatCount(completed)} of ${formatCount(result.expected)} in ${result.seconds} s`],
    ['rate', formatRate(result.rate), chalk.bold],
    ['latency', ms && `p50 ${ms.p50}  p90 ${ms.p90}  p99 ${ms.p99}  p99.9 ${ms.p999}  max ${ms.max} ms`],
    ['broker CPU', brokerCpuUs === undefined ? undefined : `${brokerCpuUs} µs per ${one}`],
    ['bench CPU', `${result.generatorCpuUs} µs per ${one}`],
    faults.length > 0 ? ['wrong', faults.join(', '), chalk.red] : ['checked', verified, chalk.green],
    ['stopped', result.failure, chalk.red],
    [
      'note',
      result.generatorLimited
        ? 'bench itself was the bottleneck, so the broker may be faster: run several at once'
        : undefined,
      chalk.yellow,
    ],
  ])
}
