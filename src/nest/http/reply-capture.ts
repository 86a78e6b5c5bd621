import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';
import { clock } from '../../core/clock.js';
import { carriesBody, clientHasGone } from './platforms.js';
import { ResponseHold, type HoldObserver } from './response-hold.js';

/** Hears one of these, once. The reply stays held unless it has overflowed. */
export interface CaptureListener {
  captured(status: number, headers: OutgoingHttpHeaders, body: Buffer | string): void;
  /** The reply has grown past its limit, and is on its way out. */
  overflowed(status: number): void;
  /** The reply was cut short, or will never come. */
  broken(): void;
}

/** Holds a reply, and tells a whole one from one that only looks whole. */
export class ReplyCapture implements HoldObserver {
  private readonly hold: ResponseHold;
  private watchingConnection = false;
  private wroteByHand = false;
  private openSources = 0;

  constructor(
    private readonly raw: ServerResponse,
    private readonly maxBytes: number,
    private listener: CaptureListener | undefined,
  ) {
    this.hold = ResponseHold.untilTold(raw, this);
  }

  get begun(): boolean {
    return this.hold.begun;
  }

  release(): void {
    this.hold.release();
  }

  /** Forgets the reply, so that another can be sent. False if part of it has gone out. */
  discard(): boolean {
    return this.hold.discard();
  }

  cutShort(): void {
    this.report()?.broken();
  }

  /** A client who hangs up leaves the handler to answer late. A handler that hangs up will not. */
  watchDestroy(): void {
    const { raw } = this;
    const destroy = raw.destroy.bind(raw);
    raw.destroy = (error) => {
      this.cutShort();
      return destroy(error);
    };
  }

  /** The reply is due. If the client has gone and it has not come after `graceMs`, it never will. */
  expectEnd(graceMs: number): void {
    const wait = (): void => {
      if (this.listener) clock.after(graceMs, () => this.cutShort()).unref();
    };
    if (clientHasGone(this.raw)) wait();
    else this.raw.on('close', wait);
  }

  wrote(): void {
    const { hold } = this;
    this.watchConnection();
    this.wroteByHand ||= this.openSources === 0;
    if (this.mayEndEarly()) return this.cutShort();
    if (hold.bytes <= this.maxBytes) return;
    this.report()?.overflowed(hold.status);
    hold.release();
  }

  piped(source: Readable): void {
    if (source.readableEnded) return;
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

  ended({ status, headers, bytes, body }: ResponseHold): void {
    const declared = headers['content-length'];
    const wrongLength =
      declared !== undefined &&
      Number(declared) !== bytes &&
      carriesBody(status) &&
      this.raw.req.method !== 'HEAD';
    if (this.openSources > 0 || wrongLength || this.mayEndEarly()) this.cutShort();
    else this.report()?.captured(status, headers, body);
  }

  private report(): CaptureListener | undefined {
    const { listener } = this;
    this.listener = undefined;
    return listener;
  }

  /** Code that writes by hand may see that the client has gone, and leave out the rest. */
  private mayEndEarly(): boolean {
    return this.wroteByHand && clientHasGone(this.raw);
  }

  private watchConnection(): void {
    if (this.watchingConnection) return;
    this.watchingConnection = true;
    this.raw.once('close', () => this.cutShort());
  }
}
