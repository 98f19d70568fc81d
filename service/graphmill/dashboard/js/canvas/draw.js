/** Small drawing steps that the canvases share. */
const widths = new Map();

function widthOf(/** @type {Context} */ context, /** @type {string} */ text) {
  const key = context.font + text;
  if (widths.size > 50_000) widths.clear();
  if (!widths.has(key)) widths.set(key, context.measureText(text).width);
  return widths.get(key);
}

/** Shortens at the front if `keepEnd`, since names that share a scope differ at their ends. @param {Context} context @param {string} text @param {number} room */
export function fitText(context, text, room, keepEnd = false) {
  const width = widthOf(context, text);
  if (width <= room) return text;
  const kept = Math.floor((text.length * room) / width) - 2;
  if (kept < 2) return "";
  return keepEnd ? `…${text.slice(-kept)}` : `${text.slice(0, kept)}…`;
}

/** @param {Context} context @param {number} x1 @param {number} y1 @param {number} x2 @param {number} y2 @param {string} colour */
export function line(context, x1, y1, x2, y2, colour, /** @type {number[]} */ dashes = []) {
  context.strokeStyle = colour;
  context.setLineDash(dashes);
  context.beginPath();
  context.moveTo(x1, y1);
  context.lineTo(x2, y2);
  context.stroke();
  context.setLineDash([]);
}

/** Adds an arrowhead to a path, with its tip at (x, y), pointing along (dx, dy). @param {Path2D} path @param {number} x @param {number} y @param {number} dx @param {number} dy */
export function arrowhead(path, x, y, dx, dy, size = 5) {
  const length = Math.hypot(dx, dy) || 1;
  const [ux, uy] = [(dx / length) * size, (dy / length) * size];
  path.moveTo(x, y);
  path.lineTo(x - ux * 1.2 - uy * 0.6, y - uy * 1.2 + ux * 0.6);
  path.lineTo(x - ux * 1.2 + uy * 0.6, y - uy * 1.2 - ux * 0.6);
  path.closePath();
}

/** Text on a patch of background, so that it reads over lines. @param {Context} context @param {string} text @param {number} x @param {number} y @param {string} colour @param {string} ground */
export function tag(context, text, x, y, colour, ground) {
  const width = widthOf(context, text) + 8;
  context.fillStyle = ground;
  context.fillRect(x - width / 2, y - 8, width, 16);
  context.fillStyle = colour;
  context.textAlign = "center";
  context.fillText(text, x, y);
}

/** Sizes a canvas for the screen's pixel density, and clears it. @param {HTMLCanvasElement} canvas @param {number} width @param {number} height */
export function prepare(canvas, width, height) {
  const [across, down] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  const context = /** @type {Context} */ (canvas.getContext("2d"));
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  return context;
}
