// Making elements. Text is always set as text, so a name never becomes markup.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// For the two libraries, which read their labels as HTML.
export function escaped(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

export function setOptions(select, options, chosen) {
  select.replaceChildren(...options.map(([value, title]) => new Option(title, value)));
  select.value = chosen;
}
