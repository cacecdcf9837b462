// Runs commands sequentially, so that keys can be typed ahead of the server.

/**
 * Returns a function that enqueues a command. A failure drops the commands queued behind it.
 * The body has `aria-busy="true"` while any command is pending.
 * @param {(error: Error) => unknown} handleError
 */
export function createCommandQueue(handleError) {
  let queue = Promise.resolve();
  let failureCount = 0;
  let pendingCount = 0;
  return (/** @type {() => unknown} */ command) => {
    const failureCountBefore = failureCount;
    pendingCount += 1;
    document.body.ariaBusy = "true";
    queue = queue.then(async () => {
      try {
        if (failureCount === failureCountBefore) await command();
      } catch (error) {
        await Promise.try(handleError, /** @type {Error} */ (error)).catch(reportError);
        failureCount += 1;
      }
      pendingCount -= 1;
      document.body.ariaBusy = String(pendingCount > 0);
    });
  };
}
