import { everyCaseOn } from './on-database.js';

everyCaseOn('mariadb', 'fastify');
