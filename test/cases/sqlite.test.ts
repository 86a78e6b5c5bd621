import { everyCaseOn } from './on-database.js';

everyCaseOn('sqlite', 'fastify');
