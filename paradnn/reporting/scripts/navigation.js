// Section links that keep the view and take the keyboard along, the theme, and printing.

import { currentSection, setSection } from "view";

function goTo(name) {
  const section = document.getElementById(name);
  section?.focus({ preventScroll: true });
  section?.scrollIntoView();
}

function followTheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  // The table library knows its dark theme by this class.
  const apply = () => document.documentElement.classList.toggle("dark", dark.matches);
  dark.addEventListener("change", apply);
  apply();
}

export function startNavigation() {
  for (const link of document.querySelectorAll('a[href^="#"]')) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const name = link.getAttribute("href").slice(1);
      setSection(name);
      goTo(name);
    });
  }
  goTo(currentSection());
  followTheme();
  addEventListener("beforeprint", () => {
    for (const details of document.querySelectorAll("main details")) details.open = true;
  });
}
