import { z } from 'zod'
import { withoutUnrecorded } from '../../../observe/payloads/payload-context.js'
import { withContext } from '../../../observe/payloads/trace-payloads.js'
import type { LineSink } from '../../../pacing/line-sink.js'
import type { ContextLine } from '../../../payload/decoder.js'
import { topicFilter } from '../../fields.js'
import { operation, streaming } from '../../operation.js'

export const payloads = {
  'payloads.context': streaming({
    method: 'GET',
    path: '/v1/payloads/context',
    summary: "What decoding needs: the config's payload rules and the Sparkplug births",
    input: z.strictObject({
      filters: z.array(topicFilter).optional().describe('Only the births that these topics may need.'),
      since: z.number().min(0).default(0).describe('For messages up to this many ms old.'),
      recorded: z.boolean().optional().describe("Leave out the births that the recorder's settings keep off the disk."),
      follow: z.boolean().optional().describe('Then send a line of the type live, and each new birth.'),
    }),
    async stream({ payloads }, { filters, since, recorded, follow }, sink: LineSink<ContextLine | { type: 'live' }>) {
      await withContext(
        recorded ? withoutUnrecorded(payloads) : payloads,
        { filters, since, context: true },
        sink,
        async () => {
          if (!follow) return
          sink.write({ type: 'live' })
          await sink.closed
        },
      )
    },
  }),
  'payloads.decode': operation({
    method: 'POST',
    path: '/v1/payloads/decode',
    tokenScope: 'read',
    summary: "Decode payloads with plugins' decoders",
    input: z.strictObject({
      payloads: z.array(z.strictObject({ format: z.string(), topic: z.string(), payload: z.base64() })),
    }),
    run: ({ payloads }, input) => payloads.plugins(input.payloads),
  }),
}
