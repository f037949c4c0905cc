// Shows a figure at full size from the page's own copy, so that it works without the folder.

export function startFigures() {
  const dialog = document.getElementById("full-size");
  for (const link of document.querySelectorAll("a.full-size")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      dialog.querySelector("div").replaceChildren(link.closest("figure").querySelector("img").cloneNode());
      dialog.showModal();
    });
  }
  dialog.querySelector("button").addEventListener("click", () => dialog.close());
}
