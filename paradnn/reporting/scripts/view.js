// The view: what is plotted, filtered, priced and selected. It lives in the address, after the
// section, as in "#explore?y=speedup&is.axis.layers=8". So Back, reloading and links all work.

let section = "";
let chosen = new URLSearchParams();
let defaults = new URLSearchParams();
let listener = () => {};

const view = {
  get: (name) => chosen.get(name) ?? defaults.get(name),
  getAll: (name) => chosen.getAll(name),
};

function readAddress() {
  const [, place, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  section = place;
  chosen = new URLSearchParams(query);
}

function writeAddress(replaces = false) {
  const address = new URL(location.href);
  address.hash = `${section}${String(chosen) && "?"}${chosen}`;
  try {
    if (address.href !== location.href) history[replaces ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // A notebook's frame has no address of its own. The view then lasts as long as the page.
  }
}

export function startView(data) {
  defaults = new URLSearchParams({ colour: data.platforms.length > 1 ? "series" : "family" });
  if (data.baseline) presets.cost = { x: "flops", y: "cost_ratio" };
  const plotted = data.baseline ? presets.speedups : presets.roofline;
  for (const [name, value] of Object.entries(plotted)) defaults.set(name, value);
  if (data.baseline) defaults.set("baseline", data.baseline);
  for (const { name, price } of data.platforms) if (price) defaults.set(`price.${name}`, price);
}

export const presets = {
  roofline: { x: "intensity", y: "flops_per_second" },
  speedups: { x: "flops", y: "speedup" },
  cost: { x: "flops", y: "dollars_per_million" },
};

// Calls `redraw` now and after every change.
export function onChange(redraw) {
  listener = () => redraw(view);
  listener();
}

export const NO_ZOOM = { "zoom.x": null, "zoom.y": null };

// Each axis's range, in the plot's own coordinates, if it is zoomed.
export function zoomOf(view) {
  const rangeOf = (name) => {
    const ends = view.get(`zoom.${name}`)?.split("~").map(Number);
    return ends?.length === 2 && ends.every(Number.isFinite) && ends[0] < ends[1] ? ends : undefined;
  };
  return { x: rangeOf("x"), y: rangeOf("y") };
}

let lastTyped = null;

// The keys that are typed into one field make one step of the browser's history.
export function type(name, value) {
  change({ [name]: value }, lastTyped === name);
  lastTyped = name;
}

// A value is one text, a list of them, or null for the default. Other axes end the zoom.
export function change(values, replaces = false) {
  const movesPoints = ["x", "y", "baseline"].some((name) => name in values);
  lastTyped = null;
  for (const [name, value] of Object.entries({ ...(movesPoints && NO_ZOOM), ...values })) {
    chosen.delete(name);
    for (const each of [value ?? []].flat()) chosen.append(name, each);
  }
  section = "explore";
  writeAddress(replaces);
  listener();
}

export function setSection(name) {
  section = name;
  writeAddress();
}

export const currentSection = () => section;

readAddress();
addEventListener("popstate", () => {
  readAddress();
  listener();
});
