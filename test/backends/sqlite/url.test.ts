import { homedir } from 'node:os';
import { expect, test } from '@jest/globals';
import { StoreUrl } from '../../../src/cli/stores/url.js';

test.each([
  ['sqlite:app.db', 'app.db'],
  ['sqlite:./a b.db', './a b.db'],
  ['sqlite:./a%20b.db', './a b.db'],
  ['sqlite:100%.db', '100%.db'],
  ['sqlite:me@work/#1?.db', 'me@work/#1?.db'],
  ['sqlite://data/app.db', 'data/app.db'],
  ['sqlite:/abs/app.db', '/abs/app.db'],
  ['sqlite:///abs/app.db', '/abs/app.db'],
  ['sqlite:~/app.db', `${homedir()}/app.db`],
  [' "SQLite:App.db" ', 'App.db'],
  ['file:./dev.db', './dev.db'],
  ['file:./dev.db?connection_limit=1', './dev.db'],
  ['file://localhost/abs/app.db', '/abs/app.db'],
  ['file:///C:/data/app.db', 'C:/data/app.db'],
])('%p names the file %p', (typed, file) => {
  expect(new StoreUrl(typed)).toMatchObject({ scheme: 'sqlite', file, shown: `sqlite:${file}` });
});

test('a URL without a file is refused', () => {
  expect(() => new StoreUrl('sqlite://')).toThrow('names no file');
});

test.each([
  ['mysql://app:hunter2@db:3306/shop', 'mysql://db:3306/shop'],
  ['mariadb://app@db/shop?password=hunter2', 'mariadb://db/shop'],
  ['mongodb+srv://app:hunter2@cluster.example/shop?w=1', 'mongodb+srv://cluster.example/shop'],
  ['mongodb://app:hunter2@a:1,b:2/db?replicaSet=x', 'mongodb://a:1,b:2/db'],
  ['MongoDB://app:hunter2,é@x@a,[::1]:2', 'mongodb://a,[::1]:2'],
  ['mongodb://a:1,b:2/db?tlsCertificateKeyFilePassword=hunter2', 'mongodb://a:1,b:2/db'],
])('%p is shown as %p, and a message loses its password', (typed, shown) => {
  const url = new StoreUrl(typed);
  expect(url.shown).toBe(shown);
  expect(url.text.toLowerCase()).toBe(typed.toLowerCase());
  const secret = url.password || 'hunter2';
  expect(url.hidePassword(`${url.text} refused ${secret}`)).toBe(`${shown} refused ***`);
});

test.each([
  'mongodb://app:hunter2/x@a:1,b:2/db',
  'mongodb://app:1,hunter2?x@a:1,b:2/db',
  'mongodb://a:1,app:hunter2/db',
  'mysql://app:12#hunter2@db/shop',
])('%p is malformed, and is not repeated', (typed) => {
  expect(() => new StoreUrl(typed)).toThrow(/^The URL is malformed(?!.*hunter2)/);
});
