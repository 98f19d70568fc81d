/** The theme's colours and fonts, for canvases, which cannot use CSS variables. */
const NAMES = ["page", "surface", "raised", "line", "line-strong", "edge", "text", "muted", "accent", "sans", "mono"];
const SERIES = 8;
let cached;

export function palette() {
  const { theme } = document.documentElement.dataset;
  if (cached?.theme !== theme) {
    const style = getComputedStyle(document.documentElement);
    const read = (name) => style.getPropertyValue(`--${name}`).trim();
    const solids = Array.from({ length: SERIES }, (_, index) => read(`series-${index}`));
    const tints = solids.map((solid) => mix(solid, read("surface"), theme === "dark" ? 0.24 : 0.16));
    const tones = solids.map((solid) => mix(solid, read("surface"), 0.48));
    cached = {
      ...Object.fromEntries(NAMES.map((name) => [name, read(name)])),
      theme,
      solid: (series) => solids[series % SERIES],
      tone: (series) => tones[series % SERIES],
      tint: (series) => tints[series % SERIES],
    };
  }
  return cached;
}

function mix(colour, ground, share) {
  const channel = (hex, at) => parseInt(hex.slice(at, at + 2), 16);
  return `rgb(${[1, 3, 5].map((at) => Math.round(share * channel(colour, at) + (1 - share) * channel(ground, at)))})`;
}
