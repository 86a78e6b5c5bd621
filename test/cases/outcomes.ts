import { expect } from '@jest/globals';
import { HttpException } from '@nestjs/common';
import type { Sent } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import type { Shop } from '../support/shop.js';

export const declined = () => new HttpException({ reason: 'card declined' }, 402);
export const failing = (error) => () => Promise.reject(error);
export const raw = (message) => message.raw ?? message;

/** The first answer that is not "in progress". */
export const settled = (shop: Shop, sent?: Sent) =>
  eventually(async () => {
    const answer = await shop.pay(sent);
    expect(answer.code).not.toBe('IN_PROGRESS');
    return answer;
  });
