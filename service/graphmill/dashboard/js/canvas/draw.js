/** Small drawing steps that the canvases share. */
const widths = new Map();

function widthOf(context, text) {
  const key = context.font + text;
  if (widths.size > 50_000) widths.clear();
  if (!widths.has(key)) widths.set(key, context.measureText(text).width);
  return widths.get(key);
}

/** Shortens at the front if `keepEnd`, since names that share a scope differ at their ends. */
export function fitText(context, text, room, keepEnd = false) {
  const width = widthOf(context, text);
  if (width <= room) return text;
  const kept = Math.floor((text.length * room) / width) - 2;
  if (kept < 2) return "";
  return keepEnd ? `…${text.slice(-kept)}` : `${text.slice(0, kept)}…`;
}

export function line(context, x1, y1, x2, y2, colour, dashes = []) {
  context.strokeStyle = colour;
  context.setLineDash(dashes);
  context.beginPath();
  context.moveTo(x1, y1);
  context.lineTo(x2, y2);
  context.stroke();
  context.setLineDash([]);
}

/** Adds an arrowhead to a path, with its tip at (x, y), pointing along (dx, dy). */
export function arrowhead(path, x, y, dx, dy, size = 5) {
  const length = Math.hypot(dx, dy) || 1;
  const [ux, uy] = [(dx / length) * size, (dy / length) * size];
  path.moveTo(x, y);
  path.lineTo(x - ux * 1.2 - uy * 0.6, y - uy * 1.2 + ux * 0.6);
  path.lineTo(x - ux * 1.2 + uy * 0.6, y - uy * 1.2 - ux * 0.6);
  path.closePath();
}

/** Text on a patch of background, so that it reads over lines. */
export function tag(context, text, x, y, colour, ground) {
  const width = widthOf(context, text) + 8;
  context.fillStyle = ground;
  context.fillRect(x - width / 2, y - 8, width, 16);
  context.fillStyle = colour;
  context.textAlign = "center";
  context.fillText(text, x, y);
}

/** Sizes a canvas for the screen's pixel density, and clears it. */
export function prepare(canvas, width, height) {
  const [across, down] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  return context;
}
