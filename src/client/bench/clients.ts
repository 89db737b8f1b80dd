import { randomBytes } from 'node:crypto'
import { inParallel } from '../../pacing/in-parallel.js'
import { MqttClient } from '../mqtt-client.js'
import type { Target } from '../target.js'

/** On MQTT 5.0, a session that a killed run leaves behind expires after this many seconds. */
const KEEP_FOR = 600

/** The connections of one run, and the sessions that it has to remove afterwards. */
export class Clients {
  private readonly run = randomBytes(3).toString('hex')
  private readonly connected: MqttClient[] = []
  private readonly sessions: { target: Target; clientId: string }[] = []

  constructor(private readonly onBroken: (error: Error) => void) {}

  async open(target: Target, name: string, persistent: boolean): Promise<MqttClient> {
    const clientId = `bench-${this.run}-${name}`
    const client = await MqttClient.open(target, { clientId, keepFor: persistent ? KEEP_FOR : undefined })
    this.connected.push(client)
    if (persistent) this.sessions.push({ target, clientId })
    client.ended.then((error) => error && this.onBroken(error))
    return client
  }

  async close(): Promise<void> {
    await Promise.all(this.connected.map((client) => client.close()))
    await inParallel(this.sessions, 32, async ({ target, clientId }) => {
      await (await MqttClient.open(target, { clientId })).close()
    })
  }
}
