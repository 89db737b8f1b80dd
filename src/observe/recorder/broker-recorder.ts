import type { Log } from '../../broker/ports/log.js'
import { Signal } from '../../broker/ports/signal.js'
import type { Config } from '../../config/config.js'
import { messageOf } from '../../text/user-error.js'
import { version } from '../../version.js'
import type { Alarm, Alarms } from '../monitoring/alarms.js'
import type { EventSource } from '../source/event-source.js'
import { type ClientEventSources, watchClients } from '../trace/client-events.js'
import type { AlarmFacts, BrokerFacts, ClientFacts } from '../trace/lines.js'
import { Trace } from '../trace/trace.js'
import { BrokerInput } from './broker-input.js'
import { PeerLog } from './peer-log.js'
import { Recorder } from './recorder.js'

const PEER_POLL_MS = 250

interface RecordedParts extends ClientEventSources {
  log: Log
  monitor: { alarms: Alarms; worstLagMs: number }
  cluster: { nodeNames: string[] } | undefined
}

/** Records a broker from its start to its stop, and is the source of its events, past and live. */
export class BrokerRecorder {
  readonly source: EventSource
  /** Every event but those of messages. */
  readonly happened = new Signal<[facts: ClientFacts | BrokerFacts]>()
  readonly peers: PeerLog
  private readonly recorder: Recorder
  private peerTimer: NodeJS.Timeout | undefined

  constructor(private readonly parts: RecordedParts) {
    const { broker, log } = parts
    const { happened } = this
    const { name, storage, recorder: settings } = broker.config
    const { clock } = broker.turn
    const recorder = new Recorder({ dir: storage.dir, name, settings, log, clock })
    this.recorder = recorder
    this.peers = new PeerLog(storage.dir)
    this.source = {
      info: { kind: 'broker', name, blindSpots: [] },
      now: () => clock.wall(),
      past: (query, signal) => recorder.past(query, signal),
      summary: (query, signal) => recorder.summary(query, signal),
      live(selector, writer) {
        const trace = new Trace(broker, selector, writer)
        trace.start(happened)
        return () => trace.stop()
      },
    }
  }

  async start(): Promise<void> {
    const { recorder } = this
    const { broker, log, monitor } = this.parts
    const { events, turn } = broker
    const clean = await recorder.start()
    if (clean) log.info({ version: version() }, 'broker started')
    else log.warn({ version: version() }, 'broker started, after a crash or a power cut')
    const input = new BrokerInput(broker, recorder)
    broker.recorder = input
    events.dropped.on((drop) => input.dropped(drop))
    // A session's user name may change with its connection.
    events.connected.on((_connection, session) => Object.assign(session, { recordedAs: 0 }))
    watchClients(this.parts, (facts) => this.happened.emit(facts))
    this.happened.on((facts) => recorder.event(facts, Math.floor(turn.wall)))
    monitor.alarms.raised.on((alarm) => this.note(alarmFacts(alarm, 'raised')))
    monitor.alarms.cleared.on((alarm) => this.note(alarmFacts(alarm, 'cleared')))
    if (this.parts.cluster === undefined) return
    await this.peers.load(turn.clock.wall() - broker.config.recorder.keep)
    this.peerTimer = setInterval(() => void this.notePeers(), PEER_POLL_MS).unref()
  }

  reload({ recorder }: Config): Promise<void> {
    return this.recorder.configure(recorder)
  }

  async stop(): Promise<void> {
    clearInterval(this.peerTimer)
    await this.notePeers()
    await this.recorder.stop()
    this.parts.log.info({ version: version() }, 'broker stopped')
  }

  /** For live traces and the recording. */
  note(facts: BrokerFacts): void {
    this.happened.emit(facts)
  }

  private async notePeers(): Promise<void> {
    const { broker, cluster, log } = this.parts
    await this.peers
      .update(cluster?.nodeNames ?? [], Math.floor(broker.turn.clock.wall()))
      .catch((error) => log.warn({ why: messageOf(error) }, "the list of the cluster's nodes cannot be written"))
  }
}

const alarmFacts = ({ id, severity, title, summary, clientId }: Alarm, state: AlarmFacts['state']): AlarmFacts => ({
  type: 'alarm',
  id,
  state,
  severity,
  title,
  summary,
  clientId,
})
