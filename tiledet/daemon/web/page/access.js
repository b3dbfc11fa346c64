// Signing in and out. One token is kept: `token` allows looking, and `admin_token` changing too.

import { forgetToken, get, getToken, onTokenChange, saveToken } from "./api.js";
import { ask } from "./dialogs.js";
import { byId, partsOf, toast } from "./dom.js";
import { whileBusy } from "./presses.js";
import { refreshStatus } from "./status.js";

const dialog = byId("sign-in");
const parts = partsOf(dialog);
const account = byId("account");

/** The answer of /api/access for the token that is kept. */
export let access = null;

/** What `token` allows, or null if it is refused. */
function fetchAccess(token = getToken()) {
  return get("api/access", { token }).catch((error) => (error.status === 401 ? null : Promise.reject(error)));
}

export async function refreshAccess() {
  access = await fetchAccess();
  account.textContent = getToken() ? "Sign out" : "Sign in";
  account.hidden = !access || !(getToken() || (access.admin_token && !access.may_change));
}

/** Take a bookmark's ?token=... out of the address, and keep it unless the saved one is worth more. */
export async function adoptToken() {
  const raw = location.search.match(/[?&]token=([^&]*)/)?.[1];
  if (raw === undefined) return;
  history.replaceState(null, "", location.pathname + location.hash);
  const token = new URLSearchParams(`token=${raw.replaceAll("+", "%2B")}`).get("token"); // a token has no spaces
  const [offered, saved] = await Promise.all([fetchAccess(token), fetchAccess()]);
  if (offered && (!saved || (offered.may_change && !saved.may_change))) saveToken(token);
  else if (!offered && saved) toast("The token in the address was refused, so the saved one is used.");
  else if (!offered) parts.error.textContent = "The token in the address was refused.";
}

async function signIn(title, help, isEnough) {
  parts.title.textContent = title;
  parts.help.textContent = help;
  parts.form.onsubmit = async (event) => {
    event.preventDefault();
    const token = parts.token.value.trim();
    try {
      if (!isEnough(await fetchAccess(token))) throw new Error("That is not the right token.");
      saveToken(token);
      await refreshAccess();
      dialog.close("done");
    } catch (error) {
      parts.error.textContent = error.message;
    }
  };
  const answer = await ask(dialog);
  parts.token.value = parts.error.textContent = "";
  return answer === "done";
}

/** Nothing that was shown stays behind the sign-in box, in whichever dialog, list or player it was. */
export function startAfresh() {
  document.body.hidden = true;
  location.reload();
}

export async function signInToLook() {
  if (dialog.open) return;
  parts.cancel.hidden = true;
  await signIn("Sign in", "Enter token or admin_token, from [http] in the configuration.", Boolean);
  refreshStatus();
}

/** Whether changes are allowed, after asking for the admin token if that can help. */
export async function signInToChange() {
  await refreshAccess().catch((error) => toast(error.message));
  if (!access || access.may_change) return Boolean(access);
  if (!access.admin_token) {
    toast(access.reason);
    return false;
  }
  parts.cancel.hidden = false;
  const help = "Enter admin_token, from [http] in the configuration.";
  return signIn("Sign in to make changes", help, (offered) => offered?.may_change);
}

/** Run a change, and say whether it was made. If it was not, the user is told why. `control` is busy meanwhile. */
export const change = (action, control = null) => whileBusy(control, () => tryChange(action));

async function tryChange(action) {
  if (!(await signInToChange())) return false;
  try {
    await action();
    return true;
  } catch (error) {
    toast(error.message);
    return false;
  } finally {
    await refreshStatus();
  }
}

account.onclick = () => {
  if (!getToken()) return signInToChange();
  forgetToken();
  startAfresh();
};
onTokenChange(() => (getToken() && !dialog.open ? refreshAccess().catch(() => {}) : startAfresh()));
