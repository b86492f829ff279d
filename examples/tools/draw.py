"""Draws one picture that a JSON file describes."""

import argparse
import io
import json
import sys
from pathlib import Path

from pictures import DOTS_PER_INCH, draw_picture

FORMATS = ["png", "pdf", "svg", "eps", "jpg", "jpeg", "webp", "tif", "tiff"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("description", type=Path)
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    kind = arguments.file.suffix[1:].lower() or "png"
    if kind not in FORMATS:
        sys.exit(f"error: a picture's name ends in one of {', '.join(FORMATS)}, not in {kind}")
    buffer = io.BytesIO()
    picture = json.loads(arguments.description.read_text(encoding="utf-8"))
    draw_picture(picture).savefig(buffer, format=kind, dpi=DOTS_PER_INCH)
    try:
        arguments.file.write_bytes(buffer.getvalue())
    except OSError as error:
        sys.exit(f"error: cannot write {arguments.file}: {error.strerror}")


if __name__ == "__main__":
    main()
