// Calls the API with the browser's token, and keeps trying while the server is away.

const TOKEN_KEY = "hakase.token";
const POLL_INTERVAL = 2_000;
const RETRY_DELAY = 1_000;
/** The server sends something on a stream every 15 seconds, so one that is silent for longer than this is dead. */
const SILENCE_LIMIT = 40_000;

/** Sends `online` and `offline` after each request, `signed-out` if the token is refused, and `changed` after a change. */
export const connection = new EventTarget();

let changeCount = 0;

/**
 * Returns how many changes this page has sent. Some of them, such as an undo, do not show in a session's summary.
 * @returns {number}
 */
export function changesMade() {
  return changeCount;
}

/** A request that has failed. The status is 0 if the server could not be reached. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   * @param {string} [field]
   */
  constructor(status, message, field) {
    super(message);
    this.status = status;
    this.field = field;
  }
}

/** @returns {boolean} */
export function hasToken() {
  return localStorage.getItem(TOKEN_KEY) !== null;
}

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) localStorage.removeItem(TOKEN_KEY);
  else localStorage.setItem(TOKEN_KEY, token);
}

/**
 * Returns a response whose status is a success.
 * @param {string} path The path after `/v1`.
 * @param {RequestInit} [options]
 * @param {string} [credential] This is sent in place of the stored token.
 * @returns {Promise<Response>}
 */
export async function request(path, options = {}, credential) {
  const headers = { ...options.headers, Authorization: `Bearer ${credential ?? localStorage.getItem(TOKEN_KEY) ?? ""}` };
  const response = await fetch(`/v1${path}`, { ...options, headers }).catch(() => null);
  options.signal?.throwIfAborted();
  const isProblem = response?.headers.get("Content-Type") === "application/problem+json";
  // A proxy answers in its own words while the server is down.
  if (!response || (!response.ok && !isProblem && response.status >= 500)) {
    connection.dispatchEvent(new Event("offline"));
    throw new ApiError(0, "hakase cannot be reached. Try again when it is back.");
  }
  connection.dispatchEvent(new Event("online"));
  if (response.ok) return response;
  if (response.status === 401 && credential === undefined) connection.dispatchEvent(new Event("signed-out"));
  /** @type {{detail: string, field?: string}} */
  const problem = isProblem ? await response.json() : { detail: `The request failed with status ${response.status}.` };
  throw new ApiError(response.status, problem.detail, problem.field);
}

/**
 * Reads from the API, and waits for the server if it is away.
 * @template T
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<T>}
 */
export async function get(path, signal) {
  for (;;) {
    try {
      return await (await request(path, { signal })).json();
    } catch (error) {
      if (signal.aborted || isRefusal(error)) throw error;
      await sleep(RETRY_DELAY);
    }
  }
}

/**
 * Reads a list's pages until it has `wanted` items, or all of them.
 * @template T
 * @param {string} path
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 * @param {number} [wanted]
 * @returns {Promise<Page<T>>}
 */
export async function getList(path, query, signal, wanted = Infinity) {
  /** @type {Page<T>} */
  const list = { items: [], next_cursor: null };
  do {
    const parameters = new URLSearchParams({ ...query, limit: String(Math.min(500, wanted - list.items.length)) });
    if (list.next_cursor) parameters.set("cursor", list.next_cursor);
    /** @type {Page<T> & {skills?: T[]}} */
    const page = await get(`${path}?${parameters}`, signal);
    list.items.push(...(page.skills ?? page.items));
    list.next_cursor = page.next_cursor;
  } while (list.next_cursor && list.items.length < wanted);
  return list;
}

/**
 * Changes something. With a key, sending the same again does nothing twice.
 * @template T
 * @param {string} path
 * @param {object} [body]
 * @param {{method?: string, key?: string}} [options]
 * @returns {Promise<T>}
 */
export async function send(path, body = {}, { method = "POST", key } = {}) {
  const headers = { "Content-Type": "application/json", ...(key ? { "Idempotency-Key": key } : {}) };
  const response = await request(path, { method, headers, body: JSON.stringify(body) });
  changeCount += 1;
  connection.dispatchEvent(new Event("changed"));
  return JSON.parse((await response.text()) || "null");
}

/**
 * Returns a function that works like `send` for one form. If the answer is lost and the user sends the same again, the
 * request keeps its key.
 * @returns {<T>(path: string, body: object) => Promise<T>}
 */
export function repeatableSender() {
  let last = { json: "", key: "" };
  return async (path, body) => {
    const json = JSON.stringify(body);
    if (json !== last.json) last = { json, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const answer = await send(path, body, { key: last.key });
    last = { json: "", key: "" };
    return answer;
  };
}

/**
 * Loads something again and again, and shows it whenever it differs. It runs until the signal is aborted or the server
 * refuses, and then rejects.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(value: T) => void} show
 * @returns {Promise<never>}
 */
export async function watch(signal, load, show) {
  let shown = "";
  for (;;) {
    const pause = new AbortController();
    // This listens before the load, so that a change during the load is not missed.
    const changed = new Promise((resolve) => connection.addEventListener("changed", resolve, { signal: pause.signal }));
    const value = await load();
    signal.throwIfAborted();
    const json = JSON.stringify(value);
    if (json !== shown) show(value);
    shown = json;
    await Promise.race([changed, sleep(POLL_INTERVAL)]);
    pause.abort();
  }
}

/**
 * Reads a stream of server-sent events to its end. An `EventSource` could not send the token.
 * @param {Response} response
 * @param {(events: {id?: string, event: SessionEvent}[]) => void} take
 */
export async function readEvents(response, take) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (reader) {
    const watchdog = setTimeout(() => reader.cancel(), SILENCE_LIMIT);
    const { done, value } = await reader.read().finally(() => clearTimeout(watchdog));
    if (done) return;
    const messages = (rest + value).split("\n\n");
    rest = messages.pop() ?? "";
    take(messages.flatMap((message) => {
      const lines = message.split("\n");
      const field = (/** @type {string} */ name) => lines.find((line) => line.startsWith(`${name}:`))?.slice(name.length + 1).trim();
      const data = field("data");
      return data ? [{ id: field("id"), event: JSON.parse(data) }] : [];
    }));
  }
}

/**
 * Follows a session's events from `tail` entries before its end, across restarts of the server. A tab in the background
 * gives its stream up, since a browser has only six connections to a server.
 * @param {string} path
 * @param {number} tail
 * @param {AbortSignal} signal
 * @param {{opened: (hasEarlier: boolean | null) => void, take: (events: {id?: string, event: SessionEvent}[]) => void}} reader
 *   `opened` is given null when the stream has only been opened again.
 * @returns {Promise<never>}
 */
export async function follow(path, tail, signal, reader) {
  /** @type {string | undefined} */
  let cursor;
  for (;;) {
    const attempt = new AbortController();
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: attempt.signal });
    try {
      const start = cursor === undefined ? `tail=${tail}` : `after=${cursor}`;
      const options = { signal: AbortSignal.any([signal, attempt.signal]) };
      const response = await request(`${path}?html=true&follow=${!document.hidden}&${start}`, options);
      reader.opened(cursor === undefined ? response.headers.get("Has-Earlier") === "true" : null);
      await readEvents(response, (events) => {
        cursor = events.findLast(({ id }) => id)?.id ?? cursor;
        reader.take(events);
      });
    } catch (error) {
      if (signal.aborted || isRefusal(error)) throw error;
    }
    attempt.abort();
    do await sleep(RETRY_DELAY);
    while (document.hidden && !signal.aborted);
  }
}

/**
 * Returns whether the server has said no, so that trying again would not help.
 * @param {unknown} error
 * @returns {boolean}
 */
function isRefusal(error) {
  return error instanceof ApiError && ![0, 429, 503].includes(error.status);
}

/**
 * @param {number} milliseconds
 * @returns {Promise<void>}
 */
function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
