import { readFileSync } from 'node:fs'
import { createHistogram, performance } from 'node:perf_hooks'
import { UserError } from '../../text/user-error.js'
import type { Measures } from './load.js'

/** The unit of CPU times in /proc, on every Linux. */
const TICK_US = 10_000
const BUSY = 0.9
const MAX_SAMPLES = 200_000

const round = (value: number): number => Number(value.toPrecision(4))

function cpuTimeOf(pid: number): number | undefined {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, 'latin1')
    const [user, system] = stat
      .replace(/^.*\) /s, '')
      .split(' ')
      .slice(11)
    return (Number(user) + Number(system)) * TICK_US
  } catch {
    return undefined
  }
}

/** Measures time, CPU and latency over one run. */
export class Meter {
  completed = 0
  private readonly latencies = createHistogram()
  /** Latency is sampled every `step` deliveries. The step is odd, so that it does not align with the batches. */
  private readonly step: number
  private untilSample = 1
  private startedAt = 0
  private lastAt = 0
  private brokerCpu: number | undefined
  private cpu = process.cpuUsage()
  private loop = performance.eventLoopUtilization()

  constructor(
    readonly expected: number,
    private readonly pid: number | undefined,
  ) {
    this.step = Math.ceil(expected / MAX_SAMPLES) | 1
    if (pid === undefined || cpuTimeOf(pid) !== undefined) return
    throw new UserError(
      `Cannot read the CPU time of process ${pid}`,
      '--pid needs a process on this machine, and Linux.',
    )
  }

  start(): void {
    this.startedAt = this.lastAt = performance.now()
    this.brokerCpu = this.pid && cpuTimeOf(this.pid)
    this.cpu = process.cpuUsage()
    this.loop = performance.eventLoopUtilization()
  }

  complete(begunAt: number, now: number): void {
    this.completed++
    this.lastAt = now
    if (--this.untilSample > 0) return
    this.untilSample = this.step
    this.latencies.record(Math.max(1, Math.round(1000 * (now - begunAt))))
  }

  read(): Measures {
    const { completed, latencies, brokerCpu } = this
    const seconds = (this.lastAt - this.startedAt) / 1000
    const { user, system } = process.cpuUsage(this.cpu)
    const brokerCpuNow = this.pid && cpuTimeOf(this.pid)
    const each = (total: number): number => (completed === 0 ? 0 : round(total / completed))
    const at = (percent: number): number => round(latencies.percentile(percent) / 1000)
    const brokerUs = brokerCpu === undefined || brokerCpuNow === undefined ? undefined : brokerCpuNow - brokerCpu
    const busy = performance.eventLoopUtilization(this.loop).utilization > BUSY
    return {
      seconds: round(seconds),
      rate: completed === 0 ? 0 : Math.round(completed / seconds),
      latencyMs: completed === 0 ? undefined : { p50: at(50), p90: at(90), p99: at(99), p999: at(99.9), max: at(100) },
      brokerCpuUs: brokerUs && each(brokerUs),
      generatorCpuUs: each(user + system),
      generatorLimited: busy || user + system > (brokerUs ?? Number.POSITIVE_INFINITY),
    }
  }
}
