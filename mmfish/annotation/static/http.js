// The HTTP client of every page. The token is the fragment of the page's address.

const headers = { "X-Token": location.hash.slice(1) };

// A restarted server has a new token.
addEventListener("hashchange", () => location.reload());

/** The request got no response. */
export class ConnectionError extends Error {
  message = "The server has stopped, so nothing more is saved. Run mmfish review again.";
}

/** @param {string} path @param {RequestInit} [options] */
async function fetchApi(path, options) {
  const response = await fetch(`/api/${path}`, { headers, ...options }).catch(() => {
    throw new ConnectionError();
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

/** @param {string} path */
export async function getJson(path) {
  return (await fetchApi(path)).json();
}

/** @param {string} path @param {object} request */
export async function postJson(path, request) {
  return (await fetchApi(path, { method: "POST", body: JSON.stringify(request) })).json();
}

/**
 * Returns a function that loads an image by its number, through a least-recently-used cache.
 * @param {number} capacity
 */
export function createImageLoader(capacity) {
  /** @type {Map<number, Promise<{bitmap?: ImageBitmap, problem?: string}>>} */
  const cache = new Map();
  return (/** @type {number} */ number) => {
    const image =
      cache.get(number) ??
      fetchApi(`image/${number}`)
        .then(async (response) => ({ bitmap: await createImageBitmap(await response.blob()) }))
        .catch((error) => {
          cache.delete(number);
          return { problem: error.message };
        });
    cache.delete(number);
    cache.set(number, image);
    if (cache.size > capacity) cache.delete(/** @type {number} */ (cache.keys().next().value));
    return /** @type {Promise<{bitmap?: ImageBitmap, problem?: string}>} */ (image);
  };
}
