import { timeOf } from '../../config/formats/times.js'
import { followDecoded } from '../../observe/payloads/trace-payloads.js'
import type { BlindSpot, SourceInfo } from '../../observe/source/event-source.js'
import { sendSummary } from '../../observe/trace/follow.js'
import { UserError } from '../../text/user-error.js'
import type { InputOf } from '../client/operation-types.js'
import type { ApiContext } from '../context.js'
import type { Call, CallHandlers, Operation } from '../operation.js'
import type { TrieContext } from '../operations/trie.js'
import { operations } from '../operations.js'
import type { Scope } from '../protocol.js'
import { diagnoseObserved } from './doctor.js'
import type { Observed, PictureContext } from './observed.js'
import type { SavedState } from './saved-state.js'
import { sessionHandlers } from './sessions.js'
import { identityOf, statusOf } from './status.js'
import { topicHandlers } from './topics.js'

const KIND_NAMES: Record<SourceInfo['kind'], string> = {
  broker: 'A broker',
  proxy: 'A proxy',
  subscriber: 'A subscriber',
  folder: "A stopped broker's recording",
  file: 'A file',
}

function sinceOf({ since }: InputOf<'doctor'>): number | undefined {
  return since === undefined ? undefined : timeOf(since, Date.now())
}

/** A broker's own handlers, for an operation that reads only these parts of its context. */
function borrowed<Context>({ run, stream }: Operation, partsOf: (context: Context) => object): CallHandlers<Context> {
  return {
    run: run && ((context, input, signal) => run(partsOf(context) as ApiContext, input, signal)),
    stream: stream && ((context, input, sink) => stream(partsOf(context) as ApiContext, input, sink)),
  }
}

/** These need no picture, which takes time to make from a recording. */
const ofEvents: Record<string, CallHandlers<Observed>> = {
  health: { run: () => ({ status: 'ok' }) },
  identity: { run: identityOf },
  trace: { stream: ({ source, payloads }, input, sink) => followDecoded(source, payloads, input, sink) },
  'trace.summary': { stream: ({ source }, input, sink) => sendSummary(source, input, sink) },
  'payloads.context': borrowed(operations['payloads.context'], ({ payloads }) => ({ payloads })),
  'payloads.decode': borrowed(operations['payloads.decode'], ({ payloads }) => ({ payloads })),
  doctor: {
    run: async (observed, input, signal) => (await diagnoseObserved(observed, sinceOf(input), signal)).findings,
  },
  'doctor.report': { run: (observed, input, signal) => diagnoseObserved(observed, sinceOf(input), signal) },
}

const onObservedTrie = (operation: Operation): CallHandlers<PictureContext> =>
  borrowed(operation, ({ picture }): TrieContext => ({ broker: { subscriptions: picture.clients } }))

const ofClients: Record<string, CallHandlers<PictureContext>> = {
  ...sessionHandlers,
  'trie.children': onObservedTrie(operations['trie.children']),
  'trie.walk': onObservedTrie(operations['trie.walk']),
  'trie.match': onObservedTrie(operations['trie.match']),
}

const savedAnswer = (name: string, part: keyof SavedState): CallHandlers<PictureContext> => ({
  run: ({ saved, observed }) => saved?.[part] ?? refuse(observed.source.info, name),
})

const ofPicture: Record<string, CallHandlers<PictureContext>> = {
  ...ofClients,
  ...topicHandlers,
  status: { run: statusOf },
  'status.runtime': savedAnswer('status.runtime', 'runtime'),
  'config.settings': savedAnswer('config.show', 'config'),
  'cluster.status': savedAnswer('cluster.status', 'cluster'),
  'plugins.list': savedAnswer('plugins.list', 'plugins'),
  alarms: savedAnswer('alarms', 'alarms'),
  'metrics.history': { run: ({ saved, picture, now }) => saved?.history ?? picture.traffic.history(now) },
  'listeners.list': { run: ({ saved, observed }) => saved?.listeners ?? observed.listeners?.() ?? [] },
  'bridges.list': { run: ({ saved }) => saved?.bridges ?? [] },
}

function refuse({ kind, of }: SourceInfo, name: string, blindSpot?: BlindSpot): never {
  const subject = `${KIND_NAMES[kind]}${of === undefined ? '' : ` (${of})`}`
  if (blindSpot) throw new UserError(`${subject} sees no ${blindSpot}`, 'Put `hubctl proxy` in front of the broker.')
  throw new UserError(
    `${subject} only shows traffic, so it cannot do \`${name.replace('.', ' ')}\``,
    'That needs a running hubctl broker. Here, try trace, doctor, top, clients, subscriptions, topics or trie.',
  )
}

/** Chooses how an observer answers a call, or says why it cannot. */
export async function observerHandlers(
  observed: Observed,
  { name }: Call,
  { node }: Scope,
): Promise<CallHandlers<Observed>> {
  const { info } = observed.source
  if (node !== undefined && node !== info.name) throw new UserError(`${KIND_NAMES[info.kind]} has no node ${node}`)
  if (name in ofEvents) return ofEvents[name]
  if (name in ofClients && info.blindSpots.includes('clients')) refuse(info, name, 'clients')
  const { run, stream } = ofPicture[name] ?? refuse(info, name)
  const context: PictureContext = {
    observed,
    picture: await observed.picture(),
    saved: observed.saved,
    now: observed.endsAt ?? Date.now(),
  }
  return {
    run: run && ((_observed, input, signal) => run(context, input, signal)),
    stream: stream && ((_observed, input, sink) => stream(context, input, sink)),
  }
}
