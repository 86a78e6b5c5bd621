import { everyCaseOn } from './on-database.js';

everyCaseOn('mongodb', 'express');
