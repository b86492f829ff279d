"""A transformers model with encodings comes back the same, or there is an error."""

import json
import pickle
import subprocess
import sys
from pathlib import Path
from unittest import mock

import attnpos.transformers
import peft
import pytest
import safetensors.torch
import tiny_models
import torch
import transformers
from attnpos import nn
from attnpos.transformers import load
from conftest import error
from small_models import TOKENS, small, with_cope

ROOT = Path(__file__).resolve().parents[2]
LM = transformers.AutoModelForCausalLM


def logits(model):
    return model.eval()(TOKENS).logits


def test_every_way_of_opening_restores_the_encodings(tmp_path):
    model = with_cope(small())
    model.model.layers[1].self_attn.position_encoding = [nn.T5Bias(4, buckets=8), nn.ALiBi(4)]
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    piped = transformers.pipeline("text-generation", tmp_path, tokenizer=mock.Mock(), device="cpu").model
    for opened in (load(tmp_path), LM.from_pretrained(tmp_path), piped):
        assert torch.equal(logits(opened), logits(model)) and all(x.requires_grad for x in opened.parameters())
    hidden = model.model(TOKENS)[0]
    assert torch.equal(load(tmp_path, transformers.AutoModel)(TOKENS)[0], hidden)
    assert torch.equal(load(tmp_path, transformers.AutoModelForSequenceClassification).model(TOKENS)[0], hidden)

    with pytest.raises(ValueError, match="did not use"):
        logits(LM.from_pretrained(tmp_path, attn_implementation="sdpa"))
    with pytest.raises(ValueError, match="built from the config"):
        logits(LM.from_config(transformers.AutoConfig.from_pretrained(tmp_path)))
    program = f"import transformers; transformers.AutoModel.from_pretrained({str(tmp_path)!r})"
    assert "attnpos" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr


def test_a_second_model_from_the_same_config_has_none(tmp_path):
    model = with_cope(small())
    model.save_pretrained(tmp_path)
    for config in (model.config, load(tmp_path).config):
        baseline = transformers.LlamaForCausalLM(config)
        baseline.save_pretrained(tmp_path / "baseline")
        assert torch.equal(logits(load(tmp_path / "baseline")), logits(baseline))


def test_weights_and_record_go_together(tmp_path):
    model = with_cope(small())
    model.save_pretrained(tmp_path / "weights", state_dict=small().state_dict())
    with pytest.raises(ValueError, match=r"lack model.layers.0.self_attn.position_encoding.table"):
        load(tmp_path / "weights")
    for layer in model.model.layers:
        layer.self_attn.position_encoding = nn.ALiBi(4)
    model.save_pretrained(tmp_path / "config")
    weights = safetensors.torch.load_file(tmp_path / "config/model.safetensors")
    model.load_state_dict(weights)
    with pytest.raises(ValueError, match=r"weights were saved with.*ALiBi"):
        small().load_state_dict(weights, strict=False)
    model.config.save_pretrained(tmp_path / "config")
    with pytest.raises(ValueError, match="no record"):
        LM.from_pretrained(tmp_path / "config")


def test_shared_encodings_and_tables_stay_shared_and_keep_their_type(tmp_path):
    model = with_cope(small(num_hidden_layers=3).bfloat16())
    first, second, third = (layer.self_attn for layer in model.model.layers)
    second.position_encoding, third.position_encoding.table = first.position_encoding, first.position_encoding.table
    model.save_pretrained(tmp_path)
    opened = load(tmp_path)
    first, second, third = (layer.self_attn.position_encoding for layer in opened.model.layers)
    assert first is second and third is not first and third.table is first.table and first.table.dtype == torch.float32
    assert error(logits(opened), logits(model)) < 2e-2  # transformers makes the rotary angles again, in float


def test_an_encoding_stays_on_its_own_attention(tmp_path):
    model = tiny_models.build("bart", "attnpos", tiny_models.Form())
    model.decoder.layers[1].self_attn.position_encoding = nn.ALiBi(4)
    model.save_pretrained(tmp_path)
    opened = load(tmp_path, transformers.AutoModel)
    assert [name for name, x in opened.named_modules() if isinstance(x, nn.ALiBi)] == [
        "decoder.layers.1.self_attn.position_encoding"
    ]


@pytest.mark.parametrize(
    ("family", "kind", "layers"),
    [
        ("clip", "CLIPTextModel", 4),
        ("clip", "CLIPVisionModel", 4),
        ("bart", "BartForCausalLM", 2),
        ("llama", "MistralModel", 4),
    ],
)
def test_a_part_opens_with_its_own_encodings(family, kind, layers, tmp_path):
    model = tiny_models.build(family, "attnpos", tiny_models.Form())
    attentions = {name: x for name, x in model.named_modules() if name.endswith("self_attn")}
    for name, layer in attentions.items():
        layer.position_encoding = nn.T5Bias(4, buckets=8 if "vision" in name or name.startswith("encoder") else 16)
    model.save_pretrained(tmp_path)
    buckets = [len(x.table) for x in load(tmp_path, getattr(transformers, kind)).modules() if isinstance(x, nn.T5Bias)]
    assert buckets == [8 if "Vision" in kind else 16] * layers


def test_a_model_that_has_run_can_be_pickled():
    model = with_cope(small())
    wanted = logits(model)
    assert torch.equal(logits(pickle.loads(pickle.dumps(model))), wanted)


class Fading(torch.nn.Module):
    def __init__(self, rate=0.1):
        super().__init__()
        self.rate, self.gain = rate, torch.nn.Linear(1, 4)
        self.register_buffer("one", torch.ones(1), persistent=False)

    def forward(self, q):
        return nn.alibi(attnpos.per_head(self.rate * self.gain(self.one)))


class Doubled(Fading):
    def __init__(self, rate=0.1):
        super().__init__(2 * rate)


class Forgetful(Fading):
    def __init__(self, slope=0.1):
        super().__init__(slope)


class CoPE(nn.CoPE):
    def forward(self, q):
        return nn.cope(attnpos.query_curve(q, self.table + 1))


def capped(q):
    return nn.soft_cap(0.5)


@pytest.mark.parametrize(
    ("make", "given", "complaint"),
    [
        (lambda: Fading(1.0), Fading, None),
        (lambda: CoPE(8, 6), CoPE, None),
        (lambda: capped, capped, None),
        (lambda: Doubled(1.0), lambda **_: Doubled(1.0), "rate = 2.0, but comes back with 4.0"),
        (lambda: Forgetful(1.0), lambda: Forgetful(1.0), "did not keep its arguments slope"),
    ],
)
def test_an_encoding_of_your_own_comes_back_as_it_was_or_not_at_all(make, given, complaint, tmp_path):
    model, encoding = small(), make()
    name = getattr(encoding, "__name__", type(encoding).__name__)
    model.model.layers[0].self_attn.position_encoding = encoding
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=f"of your own, {name}"):
        LM.from_pretrained(tmp_path)
    if complaint:
        with pytest.raises(ValueError, match=complaint):
            load(tmp_path, types={name: type(encoding)})
    assert torch.equal(logits(load(tmp_path, types={name: given})), logits(model))


def test_a_folder_of_the_first_format_gives_its_old_logits_and_goes_on(tmp_path):
    folder = ROOT / "tests/data/transformers_v1"
    stored, model = safetensors.torch.load_file(folder / "logits.safetensors"), load(folder)
    assert error(model(stored["tokens"]).logits, stored["logits"]) < 1e-5
    model.save_pretrained(tmp_path)
    assert error(LM.from_pretrained(tmp_path)(stored["tokens"]).logits, stored["logits"]) < 1e-5

    config = json.loads((tmp_path / "config.json").read_text())
    config["attnpos_encodings"]["version"] = 3
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="format 3"):
        load(tmp_path)


def trainer(model, folder, steps):
    options = transformers.TrainingArguments(
        folder,
        max_steps=steps,
        learning_rate=0.01,
        save_steps=2,
        use_cpu=True,
        report_to=[],
        lr_scheduler_type="constant",
    )
    return transformers.Trainer(model, options, train_dataset=[{"input_ids": x, "labels": x} for x in TOKENS])


def untrained():
    torch.manual_seed(0)
    model = small()
    for layer in model.model.layers:
        layer.self_attn.position_encoding = nn.CoPE(8, 6)
    return model


def test_trainer_trains_saves_and_resumes_cope(tmp_path):
    model, resumed = untrained(), untrained()
    trainer(model, tmp_path, 4).train()
    assert model.model.layers[0].self_attn.position_encoding.table.abs().max() > 0.01
    assert torch.equal(logits(load(tmp_path / "checkpoint-4")), logits(model))
    trainer(resumed, tmp_path / "again", 4).train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    assert error(logits(resumed), logits(model)) < 1e-4


def lora(**options):
    return peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules=["q_proj", "v_proj"], **options)


def test_cope_trains_beside_a_lora_adapter(tmp_path):
    untrained().save_pretrained(tmp_path / "base")
    model = peft.get_peft_model(load(tmp_path / "base"), lora(modules_to_save=["position_encoding"]))
    trainer(model, tmp_path, 2).train()
    adapter, wanted = tmp_path / "checkpoint-2", logits(model)
    assert model.base_model.model.model.layers[0].self_attn.position_encoding.table.abs().max() > 0.005
    assert torch.equal(logits(peft.PeftModel.from_pretrained(untrained(), adapter)), wanted)
    assert torch.equal(logits(peft.AutoPeftModelForCausalLM.from_pretrained(adapter)), wanted)
    assert torch.equal(logits(LM.from_pretrained(adapter)), wanted)
    assert torch.equal(logits(load(adapter)), wanted)
    with pytest.raises(ValueError, match=r"adapter was saved with.*CoPE"):
        peft.PeftModel.from_pretrained(small(), adapter)
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    assert error(logits(load(tmp_path / "merged")), wanted) < 1e-5


def test_a_table_that_trains_outside_its_adapter_is_not_lost_in_silence(tmp_path):
    model = peft.get_peft_model(untrained(), lora())
    model.base_model.model.model.layers[0].self_attn.position_encoding.requires_grad_()
    with pytest.raises(ValueError, match="modules_to_save"):
        model.save_pretrained(tmp_path)


@pytest.mark.parametrize("saved", ["position_encoding", "self_attn"])
def test_an_adapter_may_hold_a_shared_table_or_a_whole_attention(saved, tmp_path):
    def base():
        model = untrained()
        model.model.layers[1].self_attn.position_encoding = model.model.layers[0].self_attn.position_encoding
        return model

    model = peft.get_peft_model(base(), peft.LoraConfig(target_modules=["up_proj"], modules_to_save=[saved]))
    tables = [x for name, x in model.named_parameters() if name.endswith("table") and x.requires_grad]
    tables[0].data.normal_()
    model.save_pretrained(tmp_path)
    assert torch.equal(logits(peft.PeftModel.from_pretrained(base(), tmp_path)), logits(model))
    assert len(tables) == 1 or saved == "self_attn"
