import { change, CHANGE_OPTIONS } from '../change.js';
import type { Command } from '../command.js';
import { resolutionFrom } from '../resolution-input.js';

export const resolve: Command = {
  usage: [
    'resolve ID... --url URL OUTCOME',
    'resolve --key KEY --scope SCOPE --url URL OUTCOME',
    'resolve FILTERS --url URL OUTCOME',
  ],
  about: `Gives records the outcome that retries will get, or gives one step its outcome.
It shows what it will do, and asks. Work that is running is never changed.`,
  options: ['status', 'body', 'header', 'value', 'step', 'erase', ...CHANGE_OPTIONS],
  takesRecords: true,
  examples: [
    `resolve ID --url "$DATABASE_URL" --status 201 --body '{"id":7}'`,
    `resolve ID --url "$DATABASE_URL" --step charge --value '{"id":"ch_1"}'`,
    `resolve --handler 'POST /payouts' --url "$DATABASE_URL" --status 202`,
    'resolve --key refund-1 --scope ada --url "$DATABASE_URL" --erase --yes',
  ],
  run: async (args, session) => change(args, session, await resolutionFrom(args)),
};
