import { SignJWT } from 'jose'
import { pluginOf } from '../../../plugins/support.js'
import { apiOf } from '../../../support/api.js'
import { persistent } from '../../../support/raw-client.js'
import { given, set } from './scene.js'

const ann = (action, permit, deny = []) => ({
  principals: [{ username: 'ann', password: 'secret', permissions: [{ action, permit, deny }] }],
})
const LOGIN = { clientId: 'dev', username: 'ann', password: 'secret' }
const STATE = '$SYS/broker/connection/dev/state'
const BY_PERMIT = { access: { bridgeState: 'by-permit' } }

const JWT_SECRET = 'a secret that is long enough for HS256'

const logIn = (scene, device) => scene.connect({ ...LOGIN, ...device })
const withWill = (scene, { topic }) => scene.connect({ ...LOGIN, will: { topic, payload: '0' } })
const publish = async (scene, { topic }) => (await scene.connect(LOGIN)).publish(topic, 'x')
async function subscribe(scene, { filters }) {
  const client = await scene.connect(LOGIN)
  for (const filter of filters) await client.subscribe(filter)
}

/** A publish and a will are denied for the same reasons. */
const denials = [
  ['denied-publish', publish],
  ['login-refused', withWill],
].flatMap(([code, behave]) =>
  [
    {
      name: 'no permit',
      prepare: given(ann('pub', ['a']), { topic: 'b' }),
      says: /give the user a pub permit/,
      cure: (scene) => scene.change(ann('pub', ['a', 'b'])),
    },
    {
      name: 'a deny',
      prepare: given(ann('pub', ['#'], ['b/#']), { topic: 'b/1' }),
      says: /narrow that deny/,
      cure: (scene) => scene.change(ann('pub', ['#'], ['b/2'])),
    },
    {
      name: 'under $SYS',
      prepare: given(ann('pub', ['#']), { topic: '$SYS/mine' }),
      says: /no permit allows/,
      cure: set({ topic: 'mine' }),
    },
    {
      name: 'a plugin',
      prepare: () => {
        const guard = (hub) =>
          hub.hooks.add('client.authorize', ({ topic }) => (topic === 'b' ? { stop: 'no' } : undefined))
        return { config: { ...ann('pub', ['#']), plugins: [pluginOf('guard', guard)] }, device: { topic: 'b' } }
      },
      says: /what that plugin allows/,
      cure: (scene) => scene.change({ plugins: [] }),
    },
  ].map((each) => ({ ...each, code, behave })),
)

export const ACCESS_CURES = [
  ...denials,
  {
    code: 'login-refused',
    name: 'an expired token',
    prepare: given(
      {
        roles: { device: { permissions: [{ action: 'pub', permit: ['a'] }] } },
        jwt: { secret: JWT_SECRET, role: 'device' },
      },
      { expires: '1h ago' },
    ),
    async behave(scene, { expires }) {
      const token = new SignJWT({ sub: 'ann' }).setProtectedHeader({ alg: 'HS256' }).setExpirationTime(expires)
      await logIn(scene, { password: await token.sign(Buffer.from(JWT_SECRET)) })
    },
    says: /a new token/,
    cure: set({ expires: '1d' }),
  },
  {
    code: 'denied-publish',
    name: "a Mosquitto bridge's state",
    prepare: given({ ...BY_PERMIT, ...ann('pub', ['a']) }, { topic: STATE }),
    behave: publish,
    says: /give the user a pub permit/,
    cure: (scene) => scene.change(ann('pub', ['a', STATE])),
  },
  {
    code: 'denied-subscribe',
    name: 'too wide',
    prepare: given(ann('sub', ['a/#']), { filters: ['#'] }),
    behave: subscribe,
    says: /lies within its permits/,
    cure: set({ filters: ['a/#'] }),
  },
  {
    code: 'denied-subscribe',
    name: 'a deny',
    prepare: given(ann('sub', ['#'], ['a/#']), { filters: ['a/1'] }),
    behave: subscribe,
    says: /narrow that deny/,
    cure: (scene) => scene.change(ann('sub', ['#'], ['a/2'])),
  },
  {
    code: 'denied-subscribe',
    name: 'too many levels',
    prepare: given(ann('sub', ['#']), { filters: ['a/'.repeat(2000)] }),
    behave: subscribe,
    says: /fewer levels/,
    cure: set({ filters: ['a'] }),
  },
  {
    code: 'denied-subscribe',
    name: 'too many',
    prepare: given({ ...ann('sub', ['#']), limits: { subscriptions: 1 } }, { filters: ['a', 'b'] }),
    behave: subscribe,
    says: /raise limits.subscriptions/,
    cure: (scene) => scene.change({ limits: { subscriptions: 2 } }),
  },
  {
    code: 'login-refused',
    name: 'a wrong password',
    prepare: given(ann('pub', ['a']), { password: 'wrong' }),
    behave: logIn,
    says: /Correct the user name and password/,
    cure: set({ password: 'secret' }),
  },
  {
    code: 'login-refused',
    name: 'no user name',
    prepare: given(ann('pub', ['a']), { username: undefined, password: undefined }),
    behave: logIn,
    says: /see principals and anonymous/,
    cure: (scene) => scene.change({ anonymous: { permissions: [{ action: 'pub', permit: ['a'] }] } }),
  },
  {
    code: 'login-refused',
    name: "another user's id",
    prepare: given({ ...ann('pub', ['a']), anonymous: { permissions: [] } }),
    async behave(scene, device, round) {
      if (round === 1) await (await scene.connect(persistent('dev'))).disconnect()
      await logIn(scene, device)
    },
    says: /remove the old session/,
    cure: (scene) => apiOf(scene).call('sessions.delete', { clientId: 'dev' }),
  },
  {
    code: 'banned',
    prepare: given(ann('pub', ['a'])),
    async behave(scene, device, round) {
      if (round === 1) await apiOf(scene).call('bans.add', { client: 'dev' })
      await logIn(scene, device)
    },
    says: /bans remove/,
    cure: (scene) => apiOf(scene).call('bans.remove', { client: 'dev' }),
  },
]
