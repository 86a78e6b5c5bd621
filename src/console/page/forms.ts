// What an operator types for each kind of resolution.
import type { Resolution } from '../../core/operator/operator.js';
import { hasJsonType, JSON_TYPE, oversizedNumberIn } from '../../core/operator/typed-input.js';
import { parseHeaders, type TypedHeaders } from '../../core/operator/typed-input.js';
import { field, h, json } from './dom.js';
import { messageOf } from './words.js';

export interface Form {
  readonly label: string;
  readonly fields: HTMLElement[];
  /** Throws an error that says what to correct. */
  read(): Resolution;
}

export interface SavedReply {
  status: number;
  headers: TypedHeaders;
  body: unknown;
}

/** These headers describe the old body, and would be wrong for a new one. */
const OF_THE_BODY = new Set(['etag', 'content-length', 'content-encoding', 'content-digest']);

function textArea(text: string, rows: number): HTMLTextAreaElement {
  return h('textarea', { rows: String(rows), spellcheck: 'false', autocapitalize: 'off' }, text);
}

function statusInput(value: number, min: number, max: number): HTMLInputElement {
  const range = { value: String(value), min: String(min), max: String(max) };
  return h('input', { type: 'number', required: true, ...range });
}

function parse(what: string, text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`The ${what} must be JSON, such as {"id":7}. ${messageOf(error)}`);
  }
}

function parseExactly(what: string, text: string): unknown {
  const value = parse(what, text);
  const number = oversizedNumberIn(text);
  if (number) throw new Error(`The number ${number} would lose digits. Put it in quotes.`);
  return value;
}

function headersFrom(text: string): TypedHeaders {
  const lines = text.split('\n').filter((line) => line.trim() !== '');
  return parseHeaders(lines, (line) => {
    throw new Error(`A header must look like "name: value", but one is "${line}".`);
  });
}

export function replyForm(saved?: SavedReply): Form {
  const lines = Object.entries(saved?.headers ?? { 'content-type': JSON_TYPE })
    .filter(([name]) => !OF_THE_BODY.has(name))
    .flatMap(([name, values]) => [values].flat().map((value) => `${name}: ${value}`));
  const status = statusInput(saved?.status ?? 201, 200, 599);
  const headers = textArea(lines.join('\n'), 2);
  const body = textArea(typeof saved?.body === 'string' ? saved.body : '', 5);
  return {
    label: 'Give an HTTP reply',
    fields: [
      field('Status', status),
      field('Headers', headers, 'One on each line'),
      field('Body', body, 'What every retry will get, exactly as typed'),
    ],
    read() {
      const given = headersFrom(headers.value);
      if (body.value === '') delete given['content-type'];
      else if (hasJsonType(given)) parse('body', body.value);
      return { status: status.valueAsNumber, headers: given, body: body.value };
    },
  };
}

export function valueForm(saved?: unknown): Form {
  const value = textArea(json(saved), 5);
  return {
    label: 'Give a value, for a call that is not HTTP',
    fields: [field('Value', value, 'As JSON: what the work would have returned, or null')],
    read: () => ({ value: parseExactly('value', value.value) }),
  };
}

function declineForm(): Omit<Form, 'label'> {
  const status = statusInput(402, 400, 499);
  const body = textArea('', 3);
  return {
    fields: [field('Status', status), field('Body', body, "As JSON, or empty: the error's body")],
    read: () => ({
      status: status.valueAsNumber,
      body: body.value === '' ? '' : parseExactly('body', body.value),
    }),
  };
}

/** Without a name, each form asks for one. */
export function stepForms(name?: string): Form[] {
  const outcomes: [string, Omit<Form, 'label'>][] = [
    ['took effect', valueForm()],
    ['was declined with a 4xx', declineForm()],
    ['had no effect, and should run again', { fields: [], read: () => ({ free: true }) }],
  ];
  return outcomes.map(([outcome, form]) => {
    const step = h('input', { value: name, required: true, autocapitalize: 'off' });
    return {
      label: `${name === undefined ? 'One' : 'The'} step ${outcome}`,
      fields: name === undefined ? [field('Step', step), ...form.fields] : form.fields,
      read: () => ({ step: name ?? step.value, ...form.read() }) as Resolution,
    };
  });
}
