import { chalkStderr } from 'chalk'
import { observedLive } from '../../api/observer/observed.js'
import { ObserverServer } from '../../api/observer/server.js'
import { Observer } from '../../observe/observer/observer.js'
import { PROXY_BLIND_SPOTS, type SourceInfo } from '../../observe/source/event-source.js'
import { Cooldown } from '../../pacing/cooldown.js'
import type { ProxyOptions } from '../../proxy/options.js'
import { MqttProxy } from '../../proxy/proxy.js'
import { type RecordingOptions, startRecording } from '../../proxy/recording.js'
import type { EventLine } from '../../proxy/watch/line-queue.js'
import { isoTime } from '../../text/phrases.js'
import { printable } from '../../text/printable.js'
import { messageOf } from '../../text/user-error.js'
import { clock } from '../trace/trace-text.js'

/** Each kind of warning is printed at most this often. */
const WARNING_MS = 5000

export interface RunningProxy {
  proxy: MqttProxy
  urls: string[]
  stop(): Promise<void>
}

/** Starts a proxy that other commands find as they find a broker. */
export async function startProxy(
  options: ProxyOptions,
  recordTo: RecordingOptions | undefined,
  print: (text: string) => void,
): Promise<RunningProxy> {
  const { name, to } = options
  const info: SourceInfo = { kind: 'proxy', name, of: to.shown, blindSpots: PROXY_BLIND_SPOTS }
  if (recordTo?.settings.payloads === false) info.noPayloads = true
  const cooldown = new Cooldown(WARNING_MS)
  function warn(kind: string, text: string): void {
    if (cooldown.take(kind)) print(`${clock(isoTime(Date.now()))} ${chalkStderr.yellow('warn')} ${printable(text)}`)
  }
  const recording = recordTo && (await startRecording(recordTo, (text) => warn('recording', text)))
  const observer = new Observer(info, recording?.recorder, recording?.births)
  function take(line: EventLine): void {
    try {
      recording?.input.record(line)
      observer.take(line)
    } catch (error) {
      // A fault in watching must not cost the clients their connections.
      warn('bug', `An event was lost to a bug in hubctl: ${messageOf(error)}`)
    }
    if ((line.type === 'refused' || line.type === 'disconnected') && line.code === 'broker-unreachable')
      warn(line.code, `Cannot reach ${to.shown} for ${line.clientId ?? line.address}: ${line.reason}`)
    else if (line.type === 'refused' && (line.code === 'accept' || line.code === 'handshake'))
      warn(line.code, line.reason)
  }
  const proxy = new MqttProxy(options, {
    take,
    demand: () => observer.demand,
    stalled: ({ side, summary }) => warn(side, summary),
  })
  const server = new ObserverServer({
    ...observedLive(observer),
    dataFolder: recordTo?.dir,
    listeners: () => proxy.listeners.list(),
    check: (findings) => proxy.check(findings),
  })
  async function stop(): Promise<void> {
    await proxy.stop()
    await server.stop()
    await recording?.stop()
  }
  try {
    await proxy.start()
    await server.listen()
  } catch (error) {
    await stop()
    throw error
  }
  return { proxy, urls: proxy.listeners.list().map(({ url }) => url), stop }
}
