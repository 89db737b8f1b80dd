import { expect, test } from 'vitest'
import { apiOf } from '../../support/api.js'
import { connectClient, startHub } from '../../support/hub.js'

test('the trie unfolds a node at a time, also through empty levels', async () => {
  const started = await startHub({ subscriptions: [{ source: { topic: 'a/+' }, target: { topic: 'copy' } }] })
  const client = await connectClient(started.url, { clientId: 'c' })
  await client.subscribeAsync(['a/b/c', '$share/g/a/+', '/x'])
  const children = async (parent) => (await apiOf(started).call('trie.children', { parent })).items
  expect(await children()).toMatchObject([{ filter: '' }, { filter: 'a', leaf: false, subscriberCount: 0 }])
  expect(await children('')).toMatchObject([{ filter: '/x', leaf: true }])
  expect(await children('a')).toMatchObject([
    { level: '+', subscribers: [{ clientId: 'c', group: 'g' }], routes: [{ target: 'copy' }] },
    { filter: 'a/b' },
  ])
  expect(await children('gone')).toEqual([])
})

test('the topic tree joins recent and retained topics', async () => {
  const api = apiOf(await startHub())
  for (const topic of ['a', 'a/b/1', 'a/b/1', 'a/b/2', 'ab']) await api.call('publish', { topic, payload: topic })
  await api.call('retained.import', { messages: ['a/b', 'a/kept'].map((topic) => ({ topic, payload: 'old' })) })
  expect((await api.call('topics.children', { search: 'a' })).items).toMatchObject([
    { topic: 'a', leaf: false, topics: 3, count: 4, recent: { payload: 'a' } },
    { topic: 'ab', leaf: true },
  ])
  expect((await api.call('topics.children', { parent: 'a' })).items).toMatchObject([
    { topic: 'a/b', leaf: false, count: 3, retained: { payload: 'old' } },
    { topic: 'a/kept', leaf: true, count: 0, retained: { payload: 'old' } },
  ])
})
