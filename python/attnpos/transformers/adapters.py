"""A PEFT adapter holds neither its base model nor that model's config, so a file beside it names the encodings."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers

from attnpos.transformers import records
from attnpos.transformers.layers import ATTRIBUTE, RECORD, encodings_of
from attnpos.transformers.wrapping import wrap

FILE = RECORD + ".json"
HUB_OPTIONS = ("subfolder", "revision", "cache_dir", "token", "local_files_only")


def save(original: Callable[..., Any], model: Any, save_directory: Any, *rest: Any, **options: Any) -> Any:
    result = original(model, save_directory, *rest, **options)
    if (record := records.record_of(model)) is None:
        return result
    for folder in (Path(save_directory), *(Path(save_directory) / name for name in model.peft_config)):
        if (folder / "adapter_config.json").exists():
            (folder / FILE).write_text(json.dumps(record))
    for name, table in model.named_parameters():
        if table.requires_grad and f".{ATTRIBUTE}." in name and ".modules_to_save." not in name and "lora_" not in name:
            raise ValueError(
                f"the adapter was saved, but does not hold {name}, which is being trained; give its config "
                f'modules_to_save=["{ATTRIBUTE}"]'
            )
    return result


def load(original: Callable[..., Any], model: Any, *arguments: Any, **options: Any) -> Any:
    source = next(iter(arguments), options.get("model_id") or options.get("peft_model_id"))
    hub = {key: x for key, x in (options | (options.get("adapter_kwargs") or {})).items() if key in HUB_OPTIONS and x}
    quiet = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    if source is not None and (file := transformers.utils.cached_file(source, FILE, **hub, **quiet)):
        records.require_same(records.summary(json.loads(Path(file).read_text())), model, "the adapter was")
    return original(model, *arguments, **options)


def inject(original: Callable[..., Any], tuner: Any, model: Any, *rest: Any, **options: Any) -> Any:
    """PEFT copies a module in `modules_to_save` for each layer, which would part a shared encoding."""
    result = original(tuner, model, *rest, **options)
    copies: dict[Any, Any] = {}
    for encoding in (x for place in records.places(model) for x in encodings_of(place.layer)):
        if "modules_to_save" in encoding._modules:
            encoding.modules_to_save = copies.setdefault(encoding.original_module, encoding.modules_to_save)
    return result


def install() -> None:
    if transformers.utils.is_peft_available():
        import peft

        wrap(peft.PeftModel, "save_pretrained", save)
        wrap(peft.PeftModel, "load_adapter", load)
        wrap(peft.tuners.tuners_utils.BaseTuner, "inject_adapter", inject)
        wrap(transformers.PreTrainedModel, "load_adapter", load)
