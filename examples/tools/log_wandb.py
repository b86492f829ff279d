"""Logs each ended run of DIR to Weights & Biases, once. WANDB_MODE=offline keeps it on this machine."""

import argparse
import io
import sys
from pathlib import Path

import wandb
from pictures import draw_picture, png
from PIL import Image
from study import read_study, read_text


def log_study(folder: Path, project: str) -> None:
    study = read_study(folder)
    mode = wandb.setup().settings.mode
    if mode == "disabled":
        print("Weights & Biases is disabled, so nothing is logged", file=sys.stderr)
        return
    offline = mode in ("offline", "dryrun")
    if not offline and not wandb.login():
        sys.exit("error: Weights & Biases: nobody is logged in")
    for run in study.runs:
        # A run kept on this machine is still to be uploaded.
        record = folder / run.name / ("wandb-offline-projects.txt" if offline else "wandb-projects.txt")
        projects = read_text(record, "")
        if not run.result or project in projects.splitlines():
            continue
        config = run.result["settings"] | {"encoding": run.result["encoding"], "seed": run.result["seed"]}
        with wandb.init(
            project=project, dir=folder, name=run.name, group=folder.resolve().name, config=config
        ) as logger:
            if logger.disabled or logger.offline != offline:
                sys.exit("error: Weights & Biases did not go online, so nothing was uploaded")
            step = 0
            for step, numbers in run.scalars():
                logger.log(numbers, step=step)
            for picture in run.pictures:
                logger.log(
                    {picture["title"]: wandb.Image(Image.open(io.BytesIO(png(draw_picture(picture)))))}, step=step
                )
        record.write_text(f"{projects}{project}\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/run wandb", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--project", required=True)
    arguments = parser.parse_args()
    try:
        log_study(arguments.folder, arguments.project)
    except wandb.Error as error:
        sys.exit(f"error: Weights & Biases: {error}")


if __name__ == "__main__":
    main()
