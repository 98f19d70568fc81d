/** The theme's colours and fonts, for canvases, which cannot use CSS variables. */
const NAMES = /** @type {const} */ (["page", "surface", "raised", "line", "line-strong", "edge", "text", "muted", "accent", "sans", "mono"]);
const SERIES = 8;
/** @type {ReturnType<typeof readPalette> | undefined} */
let cached;

export function palette() {
  const { theme } = document.documentElement.dataset;
  if (!cached || cached.theme !== theme) cached = readPalette(theme);
  return cached;
}

function readPalette(theme = "light") {
  const style = getComputedStyle(document.documentElement);
  const read = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`).trim();
  const solids = Array.from({ length: SERIES }, (_, index) => read(`series-${index}`));
  const bySeries = (/** @type {string[]} */ colours) => (/** @type {number} */ series) => colours[series % SERIES];
  return {
    .../** @type {Record<typeof NAMES[number], string>} */ (Object.fromEntries(NAMES.map((name) => [name, read(name)]))),
    theme,
    solid: bySeries(solids),
    tone: bySeries(solids.map((solid) => mix(solid, read("surface"), 0.48))),
    tint: bySeries(solids.map((solid) => mix(solid, read("surface"), theme === "dark" ? 0.24 : 0.16))),
  };
}

/** @param {string} colour @param {string} ground @param {number} share */
function mix(colour, ground, share) {
  const channel = (/** @type {string} */ hex, /** @type {number} */ at) => parseInt(hex.slice(at, at + 2), 16);
  return `rgb(${[1, 3, 5].map((at) => Math.round(share * channel(colour, at) + (1 - share) * channel(ground, at)))})`;
}
