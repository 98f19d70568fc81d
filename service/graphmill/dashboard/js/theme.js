/** Follows the system's light or dark setting until the user picks the other. */
const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (system.matches ? "dark" : "light");

export function startTheme(/** @type {HTMLElement} */ toggle) {
  const other = () => (document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  function apply() {
    document.documentElement.dataset.theme = localStorage.getItem("graphmill-theme") ?? systemTheme();
    toggle.textContent = other() === "dark" ? "Dark theme" : "Light theme";
    window.dispatchEvent(new Event("themechange"));
  }
  toggle.onclick = () => {
    if (other() === systemTheme()) localStorage.removeItem("graphmill-theme");
    else localStorage.setItem("graphmill-theme", other());
    apply();
  };
  system.onchange = apply;
  apply();
}
