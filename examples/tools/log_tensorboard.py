"""Writes each run of DIR to DIR/tensorboard. A run that has not ended is written afresh each time."""

import argparse
import json
import shutil
import time
from pathlib import Path

from pictures import draw_picture, png
from study import Run, read_study
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter


def write_run(run: Run, folder: Path) -> None:
    writer = EventFileWriter(str(folder))

    def add(step: int, summary: Summary) -> None:
        writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))

    if run.result:
        add(0, text_pb("settings", "    " + json.dumps(run.result["settings"])))  # indented: Markdown for "as it is"
    step = 0
    for step, numbers in run.scalars():
        add(step, Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in numbers.items()]))
    for picture in run.pictures:
        image = Summary.Image(encoded_image_string=png(draw_picture(picture)))
        add(step, Summary(value=[Summary.Value(tag=picture["title"], image=image)]))
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/run tensorboard", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for run in read_study(folder).runs:
        target = folder / "tensorboard" / Path(run.name).name
        if (target / "complete").exists():
            continue
        shutil.rmtree(target, ignore_errors=True)
        write_run(run, target)
        if run.result:
            (target / "complete").touch()


if __name__ == "__main__":
    main()
