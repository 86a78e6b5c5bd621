/**
 * Whether an import failed because the package is not installed, and not because of a fault in it.
 * The import itself must stand in a `try` block, with a literal name: a bundler then takes the
 * package in if it is there, and builds without it if not.
 */
export function isMissingPackage(error: unknown, name: string): boolean {
  const { code, message } = error as NodeJS.ErrnoException;
  // A module that the package itself misses has the package's name only within a path.
  return String(code).endsWith('MODULE_NOT_FOUND') && message.split(/['"\s]/).includes(name);
}
