// Light or dark: the system's choice, until the reader makes one.

const KEY = "urnic-theme";

export function restoreTheme() {
  let theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  try {
    theme = localStorage.getItem(KEY) ?? theme;
  } catch {
    // A sandboxed page has no storage, and follows the system.
  }
  document.documentElement.dataset.theme = theme;
}

export function toggleTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = dataset.theme === "dark" ? "light" : "dark";
  try {
    localStorage.setItem(KEY, dataset.theme);
  } catch {
    // The choice then lasts until the page is closed.
  }
}
