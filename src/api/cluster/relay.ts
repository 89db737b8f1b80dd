import type { ApiClient } from '../client/client.js'
import type { CallName, StreamName } from '../client/operation-types.js'
import type { ApiContext } from '../context.js'
import type { Call, CallHandlers, Operation } from '../operation.js'
import { ApiError, BrokerGone, NO_ANSWER, NoAnswer, type Scope } from '../protocol.js'
import {
  askAll,
  clientOf,
  type NodeAnswers,
  type NodeRef,
  nodeNamed,
  nodesOf,
  requireCompleteCopy,
  requireMember,
} from './nodes.js'

/** Chooses who answers a call: the node that it names, the nodes that the operation concerns, or this broker. */
export async function handlersOf(context: ApiContext, call: Call, { node, reach }: Scope): Promise<CallHandlers> {
  const { operation } = call
  const named = node === undefined ? undefined : nodeNamed(context, node)
  if (named?.self === false) return relayTo(named, call, reach)
  if (reach === 'part' && operation.part) return { stream: operation.part }
  if (reach !== undefined) return operation
  // A node that is cut off names the others as unanswered, but one that has not joined knows of none.
  if (call.input.cluster && nodesOf(context).length === 1) requireMember(context.cluster)
  return (context.cluster && (await operation.across?.(context, call))) ?? operation
}

/** For `across`: relays to the node that has the client's session or, if none has, to the one that saw it last. */
export const atClient =
  (field: string): Operation['across'] =>
  (context, call) => {
    const clientId = call.input[field]
    return typeof clientId === 'string' ? atSession(context, call, clientId) : undefined
  }

export async function atSession(context: ApiContext, call: Call, clientId: string): Promise<CallHandlers | undefined> {
  if (context.broker.sessions.get(clientId)) return undefined
  const { answers, unanswered } = await askAll(
    context,
    (api) => api.call('sessions.presence', { clientId }, call.signal),
    ({ held }) => held,
  )
  const holder = answers.find(({ answer }) => answer.held)
  if (holder === undefined && unanswered.length > 0) throw new NoAnswer(unanswered, `${clientId} may be there`)
  if (holder === undefined) requireMember(context.cluster)
  const byLastSeen = answers.sort((a, b) => (b.answer.leftAt ?? '').localeCompare(a.answer.leftAt ?? ''))
  const { node } = holder ?? byLastSeen[0]
  return node.self ? undefined : relayTo(node, call, 'alone')
}

/** For `across`: if the input has `cluster`, asks every node and merges the answers with `join`. */
export const joined =
  <Result>(join: (results: NodeAnswers<Result>) => Result): Operation['across'] =>
  (context, { name, given, input, signal }) => {
    const ask = (api: ApiClient) => api.call(name as CallName, given, signal) as Promise<Result>
    return input.cluster ? { run: () => askAll(context, ask).then(join) } : undefined
  }

/**
 * For `across` of an operation that reads this node's copy of what all nodes share. If the copy may be incomplete, a
 * stream sends what there is and then fails, and a call fails at once. Each node has its own `$SYS`.
 */
export const fromSharedCopy: Operation['across'] = (_context, { operation: { run, stream }, input }) => {
  if (String(input.filter).startsWith('$SYS/')) return undefined
  return {
    run:
      run &&
      ((context, input, signal) => {
        requireCompleteCopy(context)
        return run(context, input, signal)
      }),
    stream:
      stream &&
      (async (context, input, sink) => {
        await stream(context, input, sink)
        requireCompleteCopy(context)
      }),
  }
}

function relayTo(node: NodeRef, { name, operation, given }: Call, reach: Scope['reach']): CallHandlers {
  const explain = (error: unknown): never => {
    throw error instanceof BrokerGone ? new ApiError(NO_ANSWER, error.message, error.fix) : error
  }
  const run: CallHandlers['run'] = (context, _input, signal) =>
    clientOf(context, node, reach)
      .call(name as CallName, given, signal)
      .catch(explain)
  const stream: CallHandlers['stream'] = async (context, _input, sink) => {
    try {
      for await (const lines of clientOf(context, node, reach).batches(name as StreamName, given, sink.signal)) {
        for (const line of lines) sink.write(line)
        await sink.drained()
      }
    } catch (error) {
      explain(error)
    }
  }
  return { run: operation.run && run, stream: operation.stream && stream }
}
