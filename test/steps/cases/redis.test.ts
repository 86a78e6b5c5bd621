import { everyStepCaseOn } from './server-site.js';

everyStepCaseOn('ioredis');
