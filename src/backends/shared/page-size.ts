import type { UnfinishedRecord } from '../../core/backend.js';

/**
 * A page of lapsed records ends with the record that brings its labels to this size. That keeps it
 * under 16 MB even if the last one holds as many steps as a record may.
 */
export const FULL_PAGE_BYTES = 4 * 1024 * 1024;

/** Gathers the records of one page of `listLapsed`. */
export class PageBuilder {
  readonly records: UnfinishedRecord[] = [];
  private labelBytes = 0;

  constructor(private readonly limit: number) {}

  get isFull(): boolean {
    return this.records.length >= this.limit || this.labelBytes >= FULL_PAGE_BYTES;
  }

  add(record: UnfinishedRecord): void {
    this.records.push(record);
    this.labelBytes += Buffer.byteLength(record.label);
  }
}
