"""Prints a PyTorch module that gives terms as the header of a C++ encoding."""

import argparse
import contextlib
import json
import sys
import traceback
from typing import Any

import torch

from attnpos.errors import RuleError
from attnpos.export.header import NAMESPACE, header_of
from attnpos.export.modules import SIZES, UserModule, is_users
from attnpos.export.probes import Prober
from attnpos.export.text import ExportError

DEFAULT_SIZES = {"width": 32, "heads": 4, "head_size": 8, "trained_length": 128}


def positive(text: str) -> int:
    if int(text) <= 0:
        raise ValueError(text)
    return int(text)


def parsed_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m attnpos.export", description=__doc__)
    parser.add_argument("module", metavar="FILE:CLASS", help="a .py file, or a module such as attnpos.nn")
    parser.add_argument("options", metavar="OPTION=VALUE", nargs="*", help="an argument of the constructor")
    for name, size in DEFAULT_SIZES.items():
        help_text = f"for a header that cannot leave it open; {size} by default"
        parser.add_argument("--" + name.replace("_", "-"), type=positive, default=size, metavar="N", help=help_text)
    parser.add_argument("--describe", action="store_true", help="prints its name, type and fingerprint as JSON instead")
    parser.add_argument("--fingerprint", help="refuses files that have changed since --describe gave this")
    return parser.parse_intermixed_args()


def export(arguments: argparse.Namespace) -> str:
    user = UserModule(arguments.module)
    if arguments.describe:
        described = {"name": user.name, "type": f"{NAMESPACE}::{user.type_name}", "fingerprint": user.fingerprint()}
        return json.dumps(described | {"reads_trained_length": "trained_length" in user.arguments}) + "\n"
    if arguments.fingerprint not in (None, user.fingerprint()):
        raise ExportError(f"{user.origin} has changed while the experiment was running")
    for option in arguments.options:
        if "=" not in option:
            raise ExportError(f"expected OPTION=VALUE, got {option}")
    values: dict[str, Any] = {name: getattr(arguments, name) for name in SIZES}
    values |= user.options(dict(x.split("=", 1) for x in arguments.options))
    return header_of(user, Prober(user, values).generalised(), values)


def report(error: BaseException) -> str:
    """With the user's own lines, and none of a library's."""
    frames = traceback.extract_tb(error.__traceback__)
    if error.__cause__ is not None:
        frames += traceback.extract_tb(error.__cause__.__traceback__)
    own = [x for x in frames if is_users(x.filename)]
    if isinstance(error, (ExportError, RuleError)):
        return "".join(traceback.format_list(own)) + f"error: {error}"
    shown = own or ([] if isinstance(error, (SyntaxError, ImportError)) else frames)
    return "".join([*traceback.format_list(shown), *traceback.format_exception_only(error)]).rstrip()


def main() -> None:
    arguments = parsed_arguments()
    torch.set_num_threads(1)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what the module prints is no part of the header
            text = export(arguments)
    except Exception as error:
        sys.exit(report(error))
    sys.stdout.write(text)


if __name__ == "__main__":
    main()
