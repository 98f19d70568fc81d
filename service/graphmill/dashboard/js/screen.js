/** Shows one page at a time. A page is a function from its state to a view, which is called again after each change. */
import { byId, HANDLED, patch } from "./dom.js";
import { failure } from "./widgets.js";

/** @type {() => View} */
let render = () => null;
let scheduled = false;
let pressed = false;
let clicked = /** @type {Element | null} */ (null);
const CONTROLS = "a, button, label, summary";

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
  try {
    patch(byId("page"), render());
  } catch (error) {
    console.error(error);
    patch(byId("page"), failure(/** @type {Error} */ (error)));
  }
}

// Nothing is redrawn while a control is pressed: if it moved away from the pointer, the click would be lost.
function press(/** @type {PointerEvent} */ { button, target }) {
  pressed = button === 0 && target instanceof Element && target.closest(CONTROLS) !== null;
}

function release() {
  if (!pressed) return;
  pressed = false;
  setTimeout(flush);
}

// The first half of a double click may bring another control under the pointer, such as the next job's Cancel.
function click(/** @type {MouseEvent} */ event) {
  if (!(event.target instanceof Element) || event.target.matches("input")) return;
  const control = event.target.closest(CONTROLS);
  if (event.detail < 2) clicked = control;
  else if (control && (control !== clicked || control.matches(".once"))) {
    event.preventDefault();
    event.stopPropagation();
  }
}

window.addEventListener("click", click, true);
window.addEventListener("pointerdown", press, true);
for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"]) window.addEventListener(type, release);
window.addEventListener(HANDLED, redraw);
