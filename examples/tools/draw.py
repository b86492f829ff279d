"""Draws one picture that a JSON file describes."""

import argparse
import json
from pathlib import Path

from pictures import draw_picture, png


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("description", type=Path)
    parser.add_argument("png", type=Path)
    arguments = parser.parse_args()
    arguments.png.write_bytes(png(draw_picture(json.loads(arguments.description.read_text(encoding="utf-8")))))


if __name__ == "__main__":
    main()
