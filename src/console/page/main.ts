import { ask } from './api.js';
import { fill, h } from './dom.js';
import { summary } from './summary.js';

const stats = await ask('stats', { fresh: false });
fill(document.body, h('h1', {}, 'Idempotency console'), ...summary(stats));
