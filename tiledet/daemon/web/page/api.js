// Requests to the daemon. The token is kept for this origin alone, and never in a cookie.

const TOKEN_KEY = "tiledet.token";
const TIMEOUT_MS = 10_000;
export const NO_ANSWER = "tiledet does not answer.";

let unstoredToken = null; // where the browser blocks storage, a token lasts as long as the page

/** When the daemon last answered anything, by `performance.now`. */
export let answeredAt = 0;

function useStorage(action) {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}

export const getToken = () => unstoredToken ?? useStorage((storage) => storage.getItem(TOKEN_KEY));

export function saveToken(token) {
  useStorage((storage) => storage.setItem(TOKEN_KEY, token));
  unstoredToken = useStorage((storage) => storage.getItem(TOKEN_KEY)) === token ? null : token;
}

export function forgetToken() {
  unstoredToken = null;
  useStorage((storage) => storage.removeItem(TOKEN_KEY));
}

/** Only other tabs hear of a change. No key means that the site's data was cleared. */
export const onTokenChange = (listener) => addEventListener("storage", ({ key }) => (key ?? TOKEN_KEY) === TOKEN_KEY && listener());

/** A tag for templates: each name in the path stays one step of it, whatever it holds. */
export const path = (texts, ...names) => String.raw(texts, ...names.map(encodeURIComponent));

/** The token goes in the query, because <img> and <video> can send no header. */
export function url(route, query = {}) {
  const given = Object.entries({ token: getToken(), ...query }).filter(([, value]) => (value ?? "") !== "");
  return `${route}?${new URLSearchParams(given)}`;
}

function failToReach() {
  throw new Error(NO_ANSWER);
}

/** Throws an Error with a sentence to show. It has a `status` if the daemon itself refused: any other may pass. */
export async function request(route, query, options = {}) {
  const response = await fetch(url(route, query), { signal: AbortSignal.timeout(TIMEOUT_MS), ...options }).catch(failToReach);
  answeredAt = performance.now();
  if (response.ok) return response;
  const { status } = response;
  // A proxy whose daemon is away answers with a page of its own.
  const { error } = await response.json().catch(() => ({ error: status < 500 && "tiledet refused that." }));
  if (!error) throw new Error(status === 500 ? "tiledet has failed at that. Its log says why." : NO_ANSWER);
  throw Object.assign(new Error(status === 401 ? "You are not signed in." : error), { status });
}

export const get = async (route, query) => (await request(route, query)).json().catch(failToReach);

export async function send(method, route, body = {}, query = {}) {
  const options = { method, body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  return (await request(route, query, options)).json().catch(failToReach);
}

/** For a deletion, which has had its way if the thing has gone already. */
export const unlessGone = (error) => error.status === 404 || Promise.reject(error);
