/** Shows one page at a time. A page is a function from its state to a view, which is called again after each change. */
import { byId, HANDLED, patch } from "./dom.js";

/** @type {() => View} */
let render = () => null;
let scheduled = false;
let pressed = false;

/** @param {() => View} page */
export function show(page) {
  render = page;
  redraw();
}

/** Call this when the state changes outside an event handler, such as when an answer arrives. */
export function redraw() {
  if (scheduled) return;
  scheduled = true;
  queueMicrotask(flush);
}

function flush() {
  if (pressed || !scheduled) return;
  scheduled = false;
  patch(byId("page"), render());
}

// Nothing is redrawn while a control is pressed: if it moved away from the pointer, the click would be lost.
function press(/** @type {PointerEvent} */ { button, target }) {
  pressed = button === 0 && target instanceof Element && target.closest("a, button, label, summary") !== null;
}

function release() {
  if (!pressed) return;
  pressed = false;
  setTimeout(flush);
}

window.addEventListener("pointerdown", press, true);
for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"]) window.addEventListener(type, release);
window.addEventListener(HANDLED, redraw);
