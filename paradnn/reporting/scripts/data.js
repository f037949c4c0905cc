// The records that the page carries, by column. A row is a number.

// The content of an element that holds gzipped base64, as a `Response`.
export async function unpack(id) {
  const packed = await fetch(`data:application/gzip;base64,${document.getElementById(id).textContent}`);
  return new Response(packed.body.pipeThrough(new DecompressionStream("gzip")));
}

export function valueAt(column, row) {
  return column.values ? column.values[row] : (column.levels[column.codes[row]] ?? null);
}

export function varies(column, rows) {
  if (column.isConstant) return false;
  const stored = column.values ?? column.codes;
  for (let n = 1; n < rows.length; n++) if (stored[rows[n]] !== stored[rows[0]]) return true;
  return false;
}

class Data {
  constructor(stored) {
    Object.assign(this, stored);
    const derived = (key, title, unit) => {
      const values = new Array(this.rows).fill(null);
      const isEmpty = !this.baseline && ["speedup", "cost_ratio"].includes(key);
      return { key, title, unit, values, isEmpty, kind: "measure", numeric: true };
    };
    this.columns.splice(
      this.columns.findIndex((column) => column.key === "step_seconds") + 1,
      0,
      derived("speedup", "speedup", "×"),
      derived("cost_ratio", "cost over the baseline's", "×"),
      derived("dollars_per_million", "cost of a million examples", "$"),
      derived("examples_per_dollar", "examples/$", ""),
    );
    this.byKey = new Map(this.columns.map((column) => [column.key, column]));
    this.everyRow = Array.from({ length: this.rows }, (_, row) => row);
    // Those that tell the models of a family apart. The dtype and devices are part of the platform.
    const axes = this.columns.filter(({ kind, key }) => {
      return kind === "axis" && !["axis.dtype", "axis.devices"].includes(key);
    });
    const families = this.byKey.get("family");
    this.tellingAxes = families.levels.map((_, family) => {
      const rows = this.everyRow.filter((row) => families.codes[row] === family);
      return axes.filter((axis) => varies(axis, rows));
    });
  }

  value(key, row) {
    return valueAt(this.byKey.get(key), row);
  }

  platformOf(row) {
    return this.platforms[this.byKey.get("series").codes[row]];
  }

  // Such as "fc: layers 8, nodes 512, batch_size 64".
  modelName(row) {
    const axes = this.tellingAxes[this.byKey.get("family").codes[row]];
    const values = axes.map((axis) => `${axis.title} ${valueAt(axis, row)}`);
    const family = this.value("open_model", row) ?? this.value("family", row);
    return values.length ? `${family}: ${values.join(", ")}` : family;
  }
}

export async function loadData() {
  return new Data(await (await unpack("data")).json());
}
