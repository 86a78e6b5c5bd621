import { everyCaseOn } from './on-database.js';

everyCaseOn('mysql', 'express');
