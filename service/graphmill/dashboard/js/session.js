import { get, post, request } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { loading } from "./loading.js";
import { show } from "./screen.js";
import { button } from "./widgets.js";

/** The caller's project and rights, once known. @type {{project?: string, can_submit?: boolean, tokens_required?: boolean}} */
export const session = {};

/** Resolves once the user may use the service. The token goes into a cookie that scripts cannot read. */
export async function openSession() {
  const caller = await get("v1/session").catch((error) => {
    if (error.status !== 401) throw error;
    return new Promise((resolve) => show(signInPage(resolve)));
  });
  Object.assign(session, caller);
  if (!session.tokens_required) return;
  const who = h("span.muted", session.project, !session.can_submit && " (read-only)");
  patch(byId("account"), h("span.row", who, button("Sign out", signOut, ".quiet")));
  window.addEventListener("unauthorized", () => location.reload(), { once: true });
}

/** @param {(caller: object) => void} signedIn */
function signInPage(signedIn) {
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
  location.reload();
}
