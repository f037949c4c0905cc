"""The trade between a server's throughput and the speed that each of its users sees."""

import pandas as pd

from paradnn.figures import style
from paradnn.figures.chart import Chart, NothingToDraw
from paradnn.number_formats import QUANTIZATIONS
from paradnn.spec.axes import PLATFORM_AXES
from paradnn.table.axes import as_text, axes_of, numbers, with_series
from paradnn.text.tokens import describe_model

MOST_PANELS = 9
_DASHES = ["-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5))]
_LINES = dict(zip(["none", *QUANTIZATIONS], _DASHES, strict=True))
# These make curves within a panel. Every other axis makes panels.
_WITHIN = ("batch_size", "quantization", "parallelism", *PLATFORM_AXES)


@style.styled()
def serving(table: pd.DataFrame) -> Chart:
    """Decoding as the batch grows: a panel for each model, and a curve for each platform."""
    table = with_series(table)
    palette = style.platform_colours(table["series"].unique())
    data = table[table["time_per_output_token"].notna()].reset_index(drop=True)
    if data.empty:
        raise NothingToDraw('No variant with mode = "decode" has finished.')
    data = data.assign(
        tokens_per_second_per_user=data["tokens_per_second"] / numbers(data["batch_size"])
    )
    apart = [as_text(data[a]) for a in ("family", *axes_of(data)) if a not in _WITHIN]
    models = [rows for _, rows in data.groupby(apart)]
    # The models with the most points make the best curves.
    shown = sorted(models, key=len, reverse=True)[:MOST_PANELS]
    shown.sort(key=lambda rows: rows["params"].fillna(0).iloc[0])
    figure, panels = style.panels(
        len(shown), "Decoding: throughput against speed per user", (3.9, 3.3)
    )
    entries = {}
    for axes, rows in zip(panels, shown, strict=True):
        style.log_scale(axes, "x", rows["tokens_per_second_per_user"])
        style.log_scale(axes, "y", rows["tokens_per_second"])
        curves = rows.sort_values("batch_size").groupby(["series", "quantization", "parallelism"])
        for (name, quantization, parallelism), curve in curves:
            points = curve[["tokens_per_second_per_user", "tokens_per_second"]].to_numpy()
            marker = "o" if parallelism == "data" else "s"
            (line,) = axes.plot(
                *points.T, ls=_LINES[quantization], color=palette[name], marker=marker, ms=4
            )
            details = [word for word in (quantization, parallelism) if word not in ("none", "data")]
            entries[", ".join([name, *details])] = line
            for batch, point in zip(curve["batch_size"], points, strict=True):
                axes.annotate(
                    batch, point, (4, 3), textcoords="offset points", fontsize=7, color=style.GREY
                )
        row = rows.iloc[0]
        title = describe_model(row, data[data["family"] == row["family"]], _WITHIN)
        axes.set(
            title=style.wrapped(title or row["family"], 42, lines=5),
            xlabel="Tokens/s for each user",
            ylabel="Tokens/s in all",
        )
    style.legend(figure, [(line, label) for label, line in entries.items()])
    caption = "Each point is labelled with its batch size. Up and to the right is better."
    if len(models) > len(shown):
        caption += f" These are the {len(shown)} of {len(models):,} models with the most points."
    columns = ["series", "variant_id", "family", *axes_of(data), "time_per_output_token"]
    return Chart(
        figure, data[[*columns, "tokens_per_second", "tokens_per_second_per_user"]], caption
    )
