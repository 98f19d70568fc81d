import { get, post, request } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { loading } from "./loading.js";
import { show } from "./screen.js";
import { button } from "./widgets.js";

/** The caller's project and rights. It has no project while signed out. @type {{project?: string, can_submit?: boolean, tokens_required?: boolean}} */
export const session = {};

/** The tabs of one browser share the cookie, so each tells the others when it signs in or out. */
const tabs = new BroadcastChannel("graphmill-session");
/** The caller as JSON: `null` while signed out, and empty before the first answer. */
let known = "";

/** Asks who the caller is, now and whenever that may have changed. `window` gets the event `sessionchange` for each new answer. */
export function watchSession() {
  window.addEventListener("unauthorized", () => become(null));
  tabs.onmessage = () => checkSession().catch(() => null);
  return checkSession();
}

export async function checkSession() {
  const caller = await get("v1/session").catch((error) => {
    if (error.status !== 401) throw error;
    return null;
  });
  become(caller);
}

/** The page is not loaded anew, so that a form outlasts a revoked token. @param {Api<"Caller"> | null} caller */
function become(caller) {
  if (JSON.stringify(caller) === known) return;
  known = JSON.stringify(caller);
  Object.assign(session, { project: undefined }, caller);
  const who = h("span.muted.clip", session.project, !session.can_submit && " (read-only)");
  patch(byId("account"), caller?.tokens_required && h("span.row", who, button("Sign out", signOut, ".quiet")));
  window.dispatchEvent(new Event("sessionchange"));
  if (!caller) show(signInPage());
}

/** The token goes into a cookie that scripts cannot read. */
function signInPage() {
  function signedIn(/** @type {Api<"Caller">} */ caller) {
    tabs.postMessage("signed in");
    become(caller);
  }
  const state = { attempt: /** @type {import("./loading.js").Loading<void> | null} */ (null) };
  function onsubmit(/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) {
    event.preventDefault();
    state.attempt = loading(post("v1/session", { Authorization: `Bearer ${event.target.token.value.trim()}` }).then(signedIn));
  }
  const token = { name: "token", type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" };
  return () =>
    h(
      "form.card.stack.sign-in",
      { onsubmit },
      h("h1", "Sign in"),
      h("p.muted", "This service needs an API token. Its operator makes one with ", h("code", "graphmill token create"), "."),
      h("label.stack.tight", "Token", h("input", { ...token, after: (/** @type {any} */ input) => input.focus() })),
      state.attempt?.error && h("p.notice.bad", { role: "alert" }, state.attempt.error.message),
      h("div", h("button.primary", "Sign in")),
    );
}

async function signOut() {
  await request("v1/session", { method: "DELETE" });
  tabs.postMessage("signed out");
  location.reload();
}
