import { everyStepCase } from './every-case.js';
import { openMemorySite } from './memory-site.js';

everyStepCase(openMemorySite);
