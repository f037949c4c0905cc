// The selected model on every platform, side by side.

import { baselineOf, isWithinNoise } from "derived";
import { element } from "dom";
import { format } from "format";
import { change } from "view";

const SHOWN = [
  ...["step_seconds", "speedup", "dollars_per_million", "examples_per_second", "tokens_per_second"],
  ...["utilization", "share_of_ceiling", "bound", "compute_seconds", "memory_seconds", "overhead_seconds"],
  ...["memory_bytes", "warnings"],
];

function figure(data, view, key, row) {
  const [platform, baseline] = [data.platformOf(row), baselineOf(data, view)];
  const value = data.value(key, row);
  const text = format(data.byKey.get(key), value);
  if (key === "speedup" && platform === baseline) return "baseline";
  if (key === "speedup" && value && isWithinNoise(value, platform, baseline)) return `${text}, within the noise`;
  return text.replaceAll(";", ", ");
}

function outcome(data, row) {
  if (row === undefined) return "not run here";
  const [status, detail] = ["status", "detail"].map((key) => data.value(key, row));
  return status === "ok" ? "finished" : [data.causes[status], detail].filter(Boolean).join(": ");
}

function card(data, view, platform, row) {
  const isFinished = row !== undefined && data.value("status", row) === "ok";
  const figures = SHOWN.map((key) => [data.byKey.get(key).title, isFinished && figure(data, view, key, row)]);
  const lines = [["outcome", outcome(data, row)], ["precision", isFinished && platform.dtype], ...figures];
  const items = lines.filter(([, text]) => text).flatMap(([title, text]) => [element("dt", {}, title), element("dd", {}, text)]);
  const swatch = element("i", { className: "swatch", style: `background: ${platform.colour}` });
  return element("div", {}, element("h4", {}, swatch, platform.name), element("dl", {}, ...items));
}

export function startDetail(data) {
  const panel = document.getElementById("detail");
  const ids = data.byKey.get("variant_id");
  panel.querySelector("button").addEventListener("click", () => change({ model: null }));

  return (view) => {
    const code = ids.levels.indexOf(view.get("model"));
    panel.hidden = code < 0;
    if (panel.hidden) return;
    const own = data.everyRow.filter((row) => ids.codes[row] === code);
    const rowOf = (platform) => own.find((row) => data.platformOf(row) === platform);
    panel.querySelector("h3").textContent = data.modelName(own[0]);
    panel.querySelector(".cards").replaceChildren(...data.platforms.map((each) => card(data, view, each, rowOf(each))));
  };
}
