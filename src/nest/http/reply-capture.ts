import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';
import { clock } from '../../core/clock.js';
import { carriesBody, clientHasGone } from './platforms.js';
import { holdOn, ResponseHold } from './response-hold.js';

/** A reply as the app wrote it. One that grew past its limit has no body, and is on its way out. */
export interface Captured {
  readonly status: number;
  readonly headers: OutgoingHttpHeaders;
  readonly body?: Buffer | string;
}

function onPipe(this: ServerResponse, source: Readable): void {
  (holdOn(this) as ReplyCapture).watchSource(source);
}

function onClose(this: ServerResponse): void {
  (holdOn(this) as ReplyCapture).beginGrace();
}

/** Holds a reply, and tells a whole one from one that only looks whole. */
export class ReplyCapture extends ResponseHold {
  private watchingConnection = false;
  private wroteByHand = false;
  private openSources = 0;
  private graceMs = 0;

  constructor(
    response: ServerResponse,
    private readonly maxBytes: number,
    /** Called once. It gets nothing if the reply was cut short, or will never come. */
    private listener: ((reply?: Captured) => void) | undefined,
  ) {
    super(response);
    this.lookSent();
    response.on('pipe', onPipe);
  }

  cutShort(): void {
    this.report();
  }

  /** A client who hangs up leaves the handler to answer late. A handler that hangs up will not. */
  watchDestroy(): void {
    const destroy = this.response.destroy.bind(this.response);
    this.response.destroy = (error) => {
      this.cutShort();
      return destroy(error);
    };
  }

  /** The reply is due. If the client has gone and it has not come after `graceMs`, it never will. */
  expectEnd(graceMs: number): void {
    this.graceMs = graceMs;
    if (clientHasGone(this.response)) this.beginGrace();
    else this.response.on('close', onClose);
  }

  beginGrace(): void {
    if (this.listener) clock.after(this.graceMs, () => this.cutShort()).unref();
  }

  protected override onWrite(): void {
    this.watchConnection();
    this.wroteByHand ||= this.openSources === 0;
    if (this.mayEndEarly()) return this.cutShort();
    if (this.bytes <= this.maxBytes) return;
    this.report({ status: this.status, headers: this.headers });
    this.release();
  }

  protected onEnd(): void {
    const { status, headers, bytes, body, response } = this;
    const hasBody = carriesBody(status) && response.req.method !== 'HEAD';
    const wrongLength = hasBody && Number(headers['content-length'] ?? bytes) !== bytes;
    if (this.openSources > 0 || wrongLength || this.mayEndEarly()) this.cutShort();
    else this.report({ status, headers, body });
  }

  watchSource(source: Readable): void {
    if (source.readableEnded || !this.holding) return;
    this.watchConnection();
    this.openSources++;
    let drained = false;
    // Ahead of the listener with which pipe() ends the response.
    source.prependOnceListener('end', () => {
      drained = true;
      this.openSources--;
    });
    source.once('close', () => drained || this.cutShort());
  }

  private report(reply?: Captured): void {
    const { listener } = this;
    this.listener = undefined;
    listener?.(reply);
  }

  /** Code that writes by hand may see that the client has gone, and leave out the rest. */
  private mayEndEarly(): boolean {
    return this.wroteByHand && clientHasGone(this.response);
  }

  private watchConnection(): void {
    if (!this.watchingConnection) this.response.once('close', () => this.cutShort());
    this.watchingConnection = true;
  }
}
