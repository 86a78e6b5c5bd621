// Runs after Jest's own reporters, so its line is the last one.
module.exports = (results) => {
  const failed = results.numFailedTests + results.numRuntimeErrorTestSuites;
  const skipped = results.numPendingTests + results.numTodoTests;
  if (skipped > 0 && process.env.FAIL_ON_SKIP) {
    console.log('FAIL_ON_SKIP is set and some tests were skipped.');
    results.success = false;
  }
  console.log(
    `${results.numPassedTests} passed, ${failed} failed${skipped > 0 ? `, ${skipped} skipped` : ''}`,
  );
  return results;
};
