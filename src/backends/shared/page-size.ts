/**
 * A page of lapsed records ends with the record that brings its labels to this size. That keeps it
 * under 16 MB even if the last one holds as many steps as a record may.
 */
export const FULL_PAGE_BYTES = 4 * 1024 * 1024;
