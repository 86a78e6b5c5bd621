import { MemoryBackend } from 'nestjs-idempotency-keys';
import { everyCase } from './every-case.js';

everyCase(() => new MemoryBackend());
