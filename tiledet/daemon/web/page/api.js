// Requests to the daemon. The token is kept for this origin alone, and never in a cookie.

const TOKEN_KEY = "tiledet.token";
const TIMEOUT_MS = 10_000;

export const getToken = () => localStorage.getItem(TOKEN_KEY);
export const saveToken = (token) => localStorage.setItem(TOKEN_KEY, token);
export const forgetToken = () => localStorage.removeItem(TOKEN_KEY);
/** Only other tabs hear of a change. No key means that the site's data was cleared. */
export const onTokenChange = (listener) => addEventListener("storage", ({ key }) => (key ?? TOKEN_KEY) === TOKEN_KEY && listener());

/** A tag for templates: each name in the path stays one step of it, whatever it holds. */
export const path = (texts, ...names) => String.raw(texts, ...names.map(encodeURIComponent));

/** The token goes in the query, because <img> and <video> can send no header. */
export function url(route, query = {}) {
  const given = Object.entries({ token: getToken(), ...query }).filter(([, value]) => (value ?? "") !== "");
  return `${route}?${new URLSearchParams(given)}`;
}

/** Throws an Error with a sentence to show, and with the `status` if the daemon answered. */
export async function request(route, query, options = {}) {
  const response = await fetch(url(route, query), { signal: AbortSignal.timeout(TIMEOUT_MS), ...options }).catch(() => {
    throw new Error("tiledet does not answer.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `The answer was status ${response.status}.` }));
  throw Object.assign(new Error(error), { status: response.status });
}

export const get = async (route, query) => (await request(route, query)).json();

export async function send(method, route, body = {}, query = {}) {
  const options = { method, body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  return (await request(route, query, options)).json();
}
