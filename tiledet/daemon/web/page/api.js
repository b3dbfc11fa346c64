// Requests to the daemon. The token is kept for this origin alone, and never in a cookie.

const KEY = "tiledet.token";

export class NeedsToken extends Error {}

export const hasToken = () => localStorage.getItem(KEY) !== null;
export const setToken = (token) => localStorage.setItem(KEY, token.trim());

/** Take a token from a bookmarked ?token=... and clear it from the address bar. */
export function adoptToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (token !== null) {
    setToken(token);
    history.replaceState(null, "", location.pathname);
  }
}

/** In the query, because <img> and EventSource can send no header. */
export function url(path, query = {}) {
  const token = hasToken() ? { token: localStorage.getItem(KEY) } : {};
  return `${path}?${new URLSearchParams({ ...query, ...token })}`;
}

export async function get(path, query) {
  const response = await fetch(url(path, query), { signal: AbortSignal.timeout(10_000) });
  if (response.status === 401) throw new NeedsToken();
  if (!response.ok) throw new Error(`${path} answered ${response.status}`);
  return response;
}

/** A camera's newest picture, without boxes, and the number of its frame. */
export async function picture(camera, width) {
  const response = await get(`api/cameras/${encodeURIComponent(camera)}/snapshot.jpg`, { boxes: 0, width });
  return { bitmap: await createImageBitmap(await response.blob()), frame: +response.headers.get("Tiledet-Frame") };
}
