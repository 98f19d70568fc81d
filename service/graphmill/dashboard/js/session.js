import { get, post, request, unlessAborted } from "./api.js";
import { fill, h } from "./dom.js";
import { button } from "./widgets.js";

/** The caller's project and rights, once known. */
export const session = {};

/** Resolves once the user may use the service. The token goes into a cookie that scripts cannot read. */
export async function openSession(root) {
  const caller = await get("v1/session").catch((error) => {
    if (error.status !== 401) throw error;
    return askForToken(root);
  });
  Object.assign(session, caller);
  if (!session.tokens_required) return;
  const who = h("span.muted", session.project, !session.can_submit && " (read-only)");
  fill(document.getElementById("account"), h("span.row", who, button("Sign out", signOut, ".quiet")));
  window.addEventListener("unauthorized", () => location.reload(), { once: true });
}

function askForToken(root) {
  return new Promise((resolve) => {
    const token = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
    const fault = h("p.notice.bad", { role: "alert", hidden: true });
    function onsubmit(event) {
      event.preventDefault();
      post("v1/session", { Authorization: `Bearer ${token.value.trim()}` }).then(
        resolve,
        unlessAborted((error) => (fill(fault, error.message).hidden = false)),
      );
    }
    const help = h("p.muted", "This service needs an API token. Its operator makes one with ", h("code", "graphmill token create"), ".");
    const submit = h("div", h("button.primary", "Sign in"));
    fill(root, h("form.card.stack.sign-in", { onsubmit }, h("h1", "Sign in"), help, h("label.stack.tight", "Token", token), fault, submit));
    token.focus();
  });
}

async function signOut() {
  await request("v1/session", { method: "DELETE" });
  location.reload();
}
