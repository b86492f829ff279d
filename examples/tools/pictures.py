"""Draws training curves, and the pictures that experiments describe in pictures.json.

A picture has a `title`, `columns` and `panels`. A panel has a `title` and one of: `x` with `lines` and
optional `names`; `points` with `kinds` and `labels`; `heat` with optional `xticks` and `yticks`;
`scores` with `bold` and both ticks; `bars` with `yticks`; `curves`, each a list of points, with a `boundary`.
A picture's `image` stands beside its heat maps, which have a cell for each patch and a frame around the `query`.
Its `legend` names the curves.
"""

import functools
import io
import math

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from study import Json, Run, Study

# Labels may be users' words, so a dollar sign must not start a formula.
matplotlib.rcParams.update({"text.parse_math": False, "font.size": 9})
matplotlib.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
PAGE_INCHES = 10
DOTS_PER_INCH = 110
LONGEST_LABEL = 16
STYLES = ["-", "--", ":", "-."]
CURVES = ["loss"] + [f"validation_{name}" for name in ("loss", "error", "accuracy", "auc", "top1", "top5")]


@functools.cache
def drawable(letter: str) -> bool:
    """Whether a font has it. An installed one that does joins the fonts in use."""
    families = matplotlib.rcParams["font.family"]
    if font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_char_index(ord(letter)):
        return True
    for font in font_manager.fontManager.ttflist:
        usable = "Last Resort" not in font.name and "Emoji" not in font.name and font.style == "normal"
        if usable and font_manager.get_font(font_manager.findfont(font.name)).get_char_index(ord(letter)):
            matplotlib.rcParams["font.family"] = list(dict.fromkeys([*families, font.name]))
            return True
    return False


def legible(text: str, longest: int = LONGEST_LABEL) -> str:
    """Short enough for its place, and with the number of each letter that no font has."""
    shown = "".join(c if c.isprintable() and drawable(c) else f"[{ord(c):04X}]" for c in text[: longest + 1])
    return shown if len(shown) <= longest else shown[: longest - 1] + "…"


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH)
    return buffer.getvalue()


def draw_curve(axes: Axes, metric: str, groups: dict[str, list[Run]]) -> None:
    """The mean over the seeds as a line, and their range as a band."""
    is_share = not metric.endswith("loss")
    for number, (label, runs) in enumerate(groups.items()):
        curves = [run.curve(metric) for run in runs]
        steps = sorted({step for curve in curves for step in curve})
        values = [np.array([c[step] for c in curves if step in c]) * (100 if is_share else 1) for step in steps]
        colour = f"C{number % 10}"
        style = STYLES[number // 10 % 4]
        marker = "o" if len(steps) == 1 else ""
        axes.plot(steps, [v.mean() for v in values], color=colour, linestyle=style, marker=marker, label=label)
        axes.fill_between(steps, [v.min() for v in values], [v.max() for v in values], color=colour, alpha=0.2, lw=0)
    title = "training loss" if metric == "loss" else metric.replace("_", " ")
    axes.set(xlabel="step", title=title + (" %" if is_share else ""))
    axes.grid(alpha=0.25)


def draw_curves(study: Study) -> Figure | None:
    """Runs that log the same metrics share a row."""
    rows: dict[tuple[str, ...], dict[str, list[Run]]] = {}
    for label, runs in study.by_label().items():
        if metrics := tuple(name for name in CURVES if any(run.curve(name) for run in runs)):
            rows.setdefault(metrics, {})[label] = runs
    if not rows:
        return None
    figure = Figure(figsize=(PAGE_INCHES, 3.2 * len(rows)), layout="constrained")
    for part, (metrics, groups) in zip(figure.subfigures(len(rows), squeeze=False)[:, 0], rows.items(), strict=True):
        for axes, metric in zip(part.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
            draw_curve(axes, metric, groups)
        handles, labels = part.axes[0].get_legend_handles_labels()
        part.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), 4), frameon=False)
    return figure


def draw_points(axes: Axes, panel: Json, with_legend: bool) -> None:
    points, kinds = np.array(panel["points"]), np.array(panel["kinds"])
    for kind in sorted(set(kinds)):
        axes.scatter(points[kinds == kind, 0], points[kinds == kind, 1], s=5, label=kind)
    for row, label in panel["labels"].items():
        axes.annotate(legible(label.strip()), points[int(row)], fontsize=7)
    axes.set(xticks=[], yticks=[])
    if with_legend:
        axes.legend(fontsize=6, handletextpad=0)


def draw_lines(axes: Axes, panel: Json) -> None:
    lines = np.array(panel["lines"], dtype=float)
    if isinstance(panel["x"][0], str):
        axes.bar(range(len(panel["x"])), lines[0], tick_label=[legible(label) for label in panel["x"]])
        axes.set_ylim(0, max(axes.get_ylim()[1], 1))
        if not lines.any():
            axes.text(0.5, 0.5, "all zero", transform=axes.transAxes, ha="center", color="0.4")
    elif "names" in panel:
        for name, line in zip(panel["names"], lines, strict=True):
            axes.plot(panel["x"], line, marker="o", label=name)
        axes.set_xscale(panel.get("xscale", "linear"))
        axes.set_xticks(panel["x"], panel["x"])
        axes.minorticks_off()
        axes.legend(frameon=False)
    else:
        for number, line in enumerate(lines):
            axes.plot(
                panel["x"], line, lw=1, color=matplotlib.colormaps["viridis"](0.9 * number / max(len(lines) - 1, 1))
            )
    axes.set(xlabel=panel.get("xlabel", ""), ylabel=panel.get("ylabel", ""))


def frame_query(axes: Axes, image: Json) -> None:
    axes.set_axis_off()
    if "query" in image:
        corner = (image["query"][1] * image["patch"], image["query"][0] * image["patch"])
        axes.add_patch(Rectangle(corner, image["patch"], image["patch"], fill=False, edgecolor="red", lw=1.2))


def draw_image(axes: Axes, image: Json) -> None:
    pixels = np.array(image["pixels"], dtype=np.uint8).reshape(image["shape"])
    axes.imshow(pixels.mean(axis=2), cmap="gray", extent=(0, pixels.shape[1], pixels.shape[0], 0))
    frame_query(axes, image)


def draw_heat(figure: Figure, axes: Axes, panel: Json, image: Json | None) -> None:
    heat = np.array(panel["heat"], dtype=float)
    if image:
        height, width = (side * image["patch"] for side in heat.shape)
        axes.imshow(heat / heat.max(), cmap="viridis", vmin=0, vmax=1, extent=(0, width, height, 0))
        axes.set_title(f"{axes.get_title()}\nat most {heat.max():.2g}", fontsize=8)
        frame_query(axes, image)
        return
    if "xticks" not in panel:
        limit = max(np.nanmax(np.abs(heat)), 1e-3)
        axes.imshow(heat, cmap=matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.85"), vmin=-limit, vmax=limit)
        axes.set_axis_off()
        return
    figure.colorbar(axes.imshow(heat, aspect="auto", cmap="Blues", vmin=0), pad=0.01, aspect=max(8, 2 * len(heat)))
    axes.set_xticks(range(len(panel["xticks"])), panel["xticks"], rotation=90, fontsize=8)
    axes.set_yticks(range(len(panel["yticks"])), panel["yticks"], fontsize=8)


def draw_scores(axes: Axes, panel: Json, with_names: bool) -> None:
    """A heat map with its numbers. A column's colours run up to its own worst."""
    scores = np.array(panel["scores"], dtype=float)
    shades = scores / np.maximum(np.nan_to_num(scores).max(axis=0), 10)
    axes.imshow(shades, aspect="auto", cmap="OrRd", vmin=0, vmax=1.15)
    for (row, column), score in np.ndenumerate(scores):
        text = "" if np.isnan(score) else f"{score:.{1 if score < 9.95 else 0}f}"
        weight = "bold" if panel["bold"][row][column] else "normal"
        colour = "white" if shades[row, column] > 0.7 else "black"
        axes.text(column, row, text, ha="center", va="center", fontsize=8, weight=weight, color=colour)
    axes.set_xticks(range(len(panel["xticks"])), panel["xticks"], rotation=30, ha="right", fontsize=8)
    axes.set_yticks(range(len(scores)), names_of(panel["yticks"]) if with_names else [""] * len(scores), fontsize=8)
    axes.tick_params(length=0)


def names_of(labels: list[str]) -> list[str]:
    return [legible(label, 40) for label in labels]


def draw_bars(axes: Axes, panel: Json) -> None:
    bars = axes.barh(range(len(panel["bars"])), panel["bars"], tick_label=names_of(panel["yticks"]))
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.invert_yaxis()
    axes.set(xlabel=panel["xlabel"])


def draw_against_length(axes: Axes, panel: Json) -> None:
    for number, curve in enumerate(panel["curves"]):
        points = np.array(curve).reshape(-1, 2)
        axes.plot(points[:, 0], points[:, 1], color=f"C{number % 10}", linestyle=STYLES[number // 10 % 4], lw=1.2)
    axes.axvline(panel["boundary"], color="0.5", linestyle=":")
    axes.set(xlabel=panel["xlabel"], ylabel=panel["ylabel"])


def draw_picture(picture: Json) -> Figure:
    panels = picture["panels"]
    columns = min(picture["columns"], len(panels))
    rows = math.ceil(len(panels) / columns)
    panels = [p | {"xticks": [legible(t, 18) for t in p["xticks"]]} if "xticks" in p else p for p in panels]
    title = legible(picture["title"], 100)
    tick_inches = 0.07 * max((max(len(tick) - 6, 0) for p in panels for tick in p.get("xticks", [])), default=0)
    row_inches = max(1.0 + 0.2 * len(p["yticks"]) if "yticks" in p else 1.8 if "heat" in p else 2.5 for p in panels)
    figure = Figure(figsize=(PAGE_INCHES, 0.3 + rows * (row_inches + tick_inches)), layout="constrained")
    figure.suptitle(title)
    first_column = 1 if "image" in picture else 0
    cells = figure.add_gridspec(rows, first_column + columns)
    for number, panel in enumerate(panels):
        axes = figure.add_subplot(cells[number // columns, first_column + number % columns])
        axes.set_title(legible(panel["title"], 100), fontsize=9)
        if "heat" in panel:
            draw_heat(figure, axes, panel, picture.get("image"))
        elif "scores" in panel:
            draw_scores(axes, panel, number == 0)
        elif "bars" in panel:
            draw_bars(axes, panel)
        elif "curves" in panel:
            draw_against_length(axes, panel)
        elif "points" in panel:
            draw_points(axes, panel, number == 0)
        else:
            draw_lines(axes, panel)
    if "image" in picture:
        draw_image(figure.add_subplot(cells[0, 0]), picture["image"])
        label = "weight, as a share of the panel's greatest"
        figure.colorbar(figure.axes[0].images[0], ax=figure.axes, location="bottom", label=label, shrink=0.4, aspect=40)
        figure.set_figheight(figure.get_figheight() + 0.6)
    if names := names_of(picture.get("legend", [])):
        figure.legend(figure.axes[0].lines[: len(names)], names, loc="outside lower center", ncols=4, frameon=False)
        figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(names) / 4))
    return figure
