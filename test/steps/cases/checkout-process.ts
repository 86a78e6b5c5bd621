// The checkout app in a process of its own. `useProcesses` runs it.
import { EventEmitter, once } from 'node:events';
import { openStore } from '../../faults/stores.js';
import { startCheckoutApp } from './checkout-app.js';

const inbox = new EventEmitter().setMaxListeners(0);
process.on('message', ({ topic, content }) => inbox.emit(topic, content));
process.on('disconnect', () => process.exit(1));

let questions = 0;

async function tell(topic: string, content?: unknown) {
  process.send!({ topic, content });
  const [answer] = await once(inbox, topic);
  return answer;
}

const { store, settings } = await tell('loaded');
const { backend } = await openStore(store);
const app = await startCheckoutApp(backend, settings, (question) =>
  tell(`question ${++questions}`, question),
);
process.send!({ topic: 'listening', content: await app.getUrl() });
