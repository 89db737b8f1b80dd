import { randomBytes } from 'node:crypto'
import { inParallel } from '../../pacing/in-parallel.js'
import { Link } from '../link.js'
import type { Target } from '../target.js'

/** A session that a killed run leaves behind ends by itself after this many seconds, on MQTT 5.0. */
const KEEP_FOR = 600

/** The connections of one run, and the sessions that it has to remove afterwards. */
export class Clients {
  private readonly run = randomBytes(3).toString('hex')
  private readonly links: Link[] = []
  private readonly sessions: { target: Target; clientId: string }[] = []

  constructor(private readonly onBroken: (error: Error) => void) {}

  async open(target: Target, name: string, persistent: boolean): Promise<Link> {
    const clientId = `bench-${this.run}-${name}`
    const link = await Link.open(target, { clientId, keepFor: persistent ? KEEP_FOR : undefined })
    this.links.push(link)
    if (persistent) this.sessions.push({ target, clientId })
    link.ended.then((error) => error && this.onBroken(error))
    return link
  }

  async close(): Promise<void> {
    await Promise.all(this.links.map((link) => link.close()))
    await inParallel(this.sessions, 32, async ({ target, clientId }) => {
      await (await Link.open(target, { clientId })).close()
    })
  }
}
