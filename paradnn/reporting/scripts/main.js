// Starts the interactive parts, and redraws them whenever the view changes.

import { loadData, unpack } from "data";
import { startFigures } from "figures";
import { startNavigation } from "navigation";
import { startControls } from "controls";
import { startFilters, matchingRows } from "filters";
import { deriveColumns } from "derived";
import { startDetail } from "detail";
import { startTable } from "table";
import { startPlot } from "plot";
import { onChange, startView } from "view";

document.documentElement.classList.add("interactive");
startNavigation();
startFigures();

const plotly = unpack("plotly").then((response) => response.blob());
const data = await loadData();
if (data.rows) {
  startView(data);
  const parts = [startControls, startFilters, startDetail, startTable].map((start) => start(data));
  let latest;
  const redraw = (view) => {
    deriveColumns(data, view);
    latest = [view, matchingRows(data, view)];
    for (const draw of parts) draw(...latest);
  };
  // The table can be used while the plotting library, which is far larger, still loads.
  onChange(redraw);
  parts.push(await startPlot(data, await plotly));
  parts.at(-1)(...latest);
}
