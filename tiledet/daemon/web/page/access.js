// Signing in and out. One token is kept: `token` allows looking, and `admin_token` changing too.
// The sign-in box and its button follow the daemon's status, so neither can be left behind by a restart.

import { forgetToken, get, getToken, onTokenChange, saveToken } from "./api.js";
import { ask } from "./dialogs.js";
import { byId, partsOf, setText, toast } from "./dom.js";
import { whileBusy } from "./presses.js";
import { onStatus, refreshStatus, status } from "./status.js";

const dialog = byId("sign-in");
const parts = partsOf(dialog);
const account = byId("account");
let purpose = null; // of the open box: "look" or "change"

/** What `token` allows, or null if it is refused. */
function fetchAccess(token = getToken()) {
  return get("api/access", { token }).catch((error) => (error.status === 401 ? null : Promise.reject(error)));
}

const isEnough = (offered) => Boolean(offered) && (purpose === "look" || offered.may_change);

/** Take a bookmark's ?token=... out of the address, and keep it unless the saved one is worth more. */
export async function adoptToken() {
  const raw = location.search.match(/[?&]token=([^&]*)/)?.[1];
  if (raw === undefined) return;
  history.replaceState(null, "", location.pathname + location.hash);
  const token = new URLSearchParams(`token=${raw.replaceAll("+", "%2B")}`).get("token"); // a token has no spaces
  try {
    const [offered, saved] = await Promise.all([fetchAccess(token), fetchAccess()]);
    if (offered && (!saved || (offered.may_change && !saved.may_change))) saveToken(token);
    else if (!offered && saved) toast("The token in the address was refused, so the saved one is used.");
    else if (!offered) parts.error.textContent = "The token in the address was refused.";
  } catch {
    if (!getToken()) saveToken(token); // the status will say that the daemon does not answer
  }
}

/** Nothing that was shown stays behind the sign-in box, in whichever dialog, list or player it was. */
function startAfresh() {
  document.body.hidden = true;
  location.reload();
}

function prepareBox(newPurpose, title, help) {
  purpose = newPurpose;
  parts.title.textContent = title;
  parts.help.textContent = help;
  parts.cancel.hidden = purpose === "look";
}

/** With nothing behind it, this box is not one that Back or Esc would close. */
function lock() {
  if (dialog.open) return;
  prepareBox("look", "Sign in", "Enter token or admin_token, from [http] in the configuration.");
  dialog.showModal();
}

/** Whether changes are allowed, after asking for the admin token if that can help. */
export async function signInToChange() {
  const { access } = status;
  if (access.may_change || dialog.open) return access.may_change;
  if (!access.admin_token) {
    toast(access.reason);
    return false;
  }
  prepareBox("change", "Sign in to make changes", "Enter admin_token, from [http] in the configuration.");
  await ask(dialog);
  return status.access.may_change;
}

/** Run a change, and say whether it was made. If it was not, the user is told why. `control` is busy meanwhile. */
export async function change(action, control = null) {
  if (!(await signInToChange())) return false;
  return whileBusy(control, async () => {
    try {
      await action();
      await refreshStatus();
      return true;
    } catch (error) {
      toast(error.message);
      return false;
    }
  });
}

async function tryToken(token) {
  if (!isEnough(await fetchAccess(token))) throw new Error("That is not the right token.");
  saveToken(token);
  await refreshStatus();
}

parts.form.onsubmit = (event) => {
  event.preventDefault();
  parts.error.textContent = "";
  whileBusy(event.submitter, () => tryToken(parts.token.value.trim())).catch((error) => setText(parts.error, error.message));
};

dialog.onclose = () => dialog.open || (parts.token.value = parts.error.textContent = "");

account.onclick = () => {
  if (!getToken()) return signInToChange();
  forgetToken();
  startAfresh();
};

onStatus(() => {
  if (status.error?.status === 401) return status.access ? document.body.hidden || startAfresh() : lock();
  if (status.error) return;
  const { access } = status;
  setText(account, getToken() ? "Sign out" : "Sign in");
  account.hidden = !getToken() && (access.may_change || !access.admin_token);
  if (dialog.open && (isEnough(access) || !access.admin_token)) dialog.close();
});

onTokenChange(() => (getToken() ? refreshStatus() : startAfresh()));
