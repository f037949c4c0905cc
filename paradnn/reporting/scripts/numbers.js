// Fields for numbers, which take them as people type them.

import { element } from "dom";

// null for an empty field, and NaN for what cannot be read. "4,50" is 4.5, but "1,200" could be either.
export function readNumber(text) {
  const plain = text.trim().replace(/^\$\s*/, "");
  if (!plain) return null;
  if (/^[1-9]\d{0,2},\d{3}$/.test(plain)) return NaN;
  return /^(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i.test(plain) ? Number(plain.replace(",", ".")) : NaN;
}

// It acts on each key. Waiting until it loses the focus would redraw the page under the next click.
export function numberField(name, before, after, apply) {
  const input = element("input", { type: "text", inputMode: "decimal", autocomplete: "off", name });
  const problem = element("small", { className: "problem", role: "alert" });
  const complain = (message) => {
    input.setCustomValidity(message);
    problem.textContent = message;
  };
  let isTyping = false;
  input.addEventListener("input", () => {
    const number = readNumber(input.value);
    complain(Number.isNaN(number) ? " Write a number such as 4.50 or 1200." : "");
    isTyping = true;
    apply(Number.isNaN(number) ? null : number);
    isTyping = false;
  });
  return {
    label: element("label", {}, before, input, after, problem),
    // What was typed stays as it is, unless the view now has another value.
    show(number) {
      const typed = readNumber(input.value);
      if (isTyping || number === (Number.isNaN(typed) ? null : typed)) return;
      input.value = number ?? "";
      complain("");
    },
  };
}
