// Section links that keep the view and take the keyboard along, the folds, the theme, and printing.

import { currentSection, setSection } from "view";

function goTo(name) {
  const section = document.getElementById(name);
  if (section?.matches("details")) section.open = true;
  (section?.querySelector(":scope > summary") ?? section)?.focus({ preventScroll: true });
  section?.scrollIntoView();
}

function followTheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  // The table library knows its dark theme by this class.
  const apply = () => document.documentElement.classList.toggle("dark", dark.matches);
  dark.addEventListener("change", apply);
  apply();
}

function setOpen(folds, isOpen) {
  for (const fold of folds) fold.open = isOpen;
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
  document.getElementById("unfold").addEventListener("click", () => setOpen(document.querySelectorAll(".fold"), true));
  addEventListener("beforeprint", () => {
    const closed = document.querySelectorAll(".printed:not([open])");
    setOpen(closed, true);
    addEventListener("afterprint", () => setOpen(closed, false), { once: true });
  });
}
