"""Writes DIR/report.html: one page that needs no other file."""

import argparse
import base64
import statistics
import sys
from html import escape
from pathlib import Path

from matplotlib.figure import Figure
from pictures import draw_curves, draw_picture, png
from study import Json, Run, Study, read_study

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
       color: #1c2330; background: #fff }
h1 { margin-bottom: 0 }
h2 { margin-top: 2rem; font-size: 1.2rem }
.scroll { overflow-x: auto; margin-bottom: 1.2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .3rem .7rem; text-align: right; border-bottom: 1px solid #dde1e8 }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
td small { display: block; line-height: 1 }
small, .note, .published { color: #5b6577 }
p { white-space: pre-line }
.problem { color: #b3261e }
img { max-width: 100% }
pre { background: #f3f5f8; padding: .7rem; white-space: pre-wrap; overflow-wrap: anywhere }
summary { cursor: pointer; font-weight: 600; padding: .3rem 0 }
"""


def image(figure: Figure, text: str) -> str:
    return f'<img alt="{escape(text)}" src="data:image/png;base64,{base64.b64encode(png(figure)).decode()}">'


def spread(values: list[float], plain: bool) -> str:
    def show(value: float) -> str:
        return f"{value:.5g}" if plain else f"{100 * value:.2f}"

    if not values:
        return "&ndash;"
    deviation = f" <small>&plusmn; {show(statistics.stdev(values))}</small>" if len(values) > 1 else ""
    return show(statistics.mean(values)) + deviation


def table(head: str, rows: list[str]) -> str:
    return f'<div class="scroll"><table><tr>{head}</tr>{"".join(f"<tr>{row}</tr>" for row in rows)}</table></div>'


def results_table(study: Study, metrics: list[str]) -> str:
    about = study.description
    plain = about.get("plain_metrics", [])
    columns = [(metric, False) for metric in metrics]
    columns += [(metric, True) for metric in metrics if any(metric in row for row in about["published"].values())]

    def row(label: str, outcomes: list[Json], *rest: str) -> str:
        cells = [f"<td>{escape(label)}</td>"]
        for metric, published in columns:
            source = [about["published"].get(label, {})] if published else outcomes
            values = [outcome[metric] for outcome in source if outcome.get(metric) is not None]
            style = ' class="published"' if published else ""
            cells.append(f"<td{style}>{spread(values, metric in plain)}</td>")
        return "".join(cells + [f"<td>{cell}</td>" for cell in rest])

    def heading(metric: str, published: bool) -> str:
        unit = "" if metric in plain else " %"
        if published:
            return f'<th class="published">published<br>{escape(metric.split("_")[0])}{unit}</th>'
        return f"<th>{escape(metric).replace('_', '<br>')}{unit}</th>"

    rows = []
    for label, runs in study.by_label().items():
        results = [run.result for run in runs if run.result]
        if any(result["metrics"].keys() & metrics for result in results):
            seconds = f"{statistics.mean(result['seconds'] for result in results):.1f}"
            rows.append(row(label, [result["metrics"] for result in results], str(len(results)), seconds))
    if not rows:
        return ""
    rows += [row(label, [found], "", "") for label, found in about["baselines"].items() if found.keys() & metrics]
    head = "".join(heading(*column) for column in columns)
    return table(f"<th>encoding</th>{head}<th>seeds</th><th>seconds</th>", rows)


def results(study: Study) -> str:
    about = study.description
    note = "The mean over the seeds, and their standard deviation."
    if about["published"]:
        note += f" Published: {escape(about['published_note'])}"
    tables = about["tables"] if "tables" in about else [about["metrics"]]
    shown = "".join(results_table(study, metrics) for metrics in tables)
    return shown and f'{shown}<p class="note">{note}</p>'


def finding(item: Json) -> str:
    if "panels" in item:
        return image(draw_picture(item), item["title"])
    text = f"<p>{escape(item['text'])}</p>" if "text" in item else ""
    if "rows" not in item:
        return text
    head, *rows = ([escape(cell) for cell in row] for row in item["rows"])
    cells = ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return text + table("".join(f"<th>{cell}</th>" for cell in head), cells)


def problem(run: Run) -> str:
    text = run.result.get("error") if run.result else "not finished"
    return f'<p class="problem">{escape(run.name)}: {escape(text)}</p>' if text else ""


def gallery(study: Study) -> str:
    sections = []
    for label, runs in study.by_label().items():
        run = next((run for run in runs if run.pictures), None)
        if run and run.result:
            images = "".join(image(draw_picture(picture), picture["title"]) for picture in run.pictures)
            heading = escape(f"{label}, seed {run.result['seed']}")
            sections.append(f"<details open><summary>{heading}</summary>{images}</details>")
    return "<h2>Pictures</h2>" + "".join(sections) if sections else ""


def training_note(flags: Json) -> str:
    """Why the training loss may lie above the validation loss."""
    names = {
        "label-smoothing": "smoothed labels",
        "dropout": "dropout",
        "crop": "shifted images",
        "flip": "mirrored images",
    }
    causes = [cause for flag, cause in names.items() if flags.get(flag)]
    if not causes:
        return ""
    note = f"Only the training loss is taken with {' and '.join(causes)}, so it can lie above the validation loss."
    return f'<p class="note">{note} It is also a mean over earlier steps, when the model was worse.</p>'


def page(study: Study) -> str:
    about = study.description
    has_table = about.get("tables") != []  # a league has none, and too many runs for one plot
    curves = draw_curves(study) if has_table else None
    settings = " ".join(f"{name}={value}" for name, value in about["flags"].items())
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(about["title"])}</title><style>{STYLE}</style>
<h1>{escape(about["title"])}</h1><p class="note">{escape(about["summary"])}</p>
{results(study)}{"".join(problem(run) for run in study.runs)}
{"<h2>Training</h2>" + image(curves, "training curves, with the range over seeds") if curves else ""}
{training_note(about["flags"]) if curves else ""}
{"<h2>Findings</h2>" if study.findings and has_table else ""}{"".join(finding(item) for item in study.findings)}
<h2>To repeat it</h2><pre>{escape(about["command"])}</pre>
<details><summary>All settings</summary><pre>{escape(settings)}</pre></details>
{gallery(study)}
</html>
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/run report", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    report = folder / "report.html"
    if report.exists() and b"<h2>To repeat it</h2><pre>examples/run " not in report.read_bytes():
        sys.exit(f"error: {report} is not a report of this program; move it first")
    partial = folder / "report.html.partial"
    partial.write_text(page(read_study(folder)), encoding="utf-8")
    print(f"Report: {partial.replace(report)}", file=sys.stderr)


if __name__ == "__main__":
    main()
