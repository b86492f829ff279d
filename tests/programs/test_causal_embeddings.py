import gzip
import json

import numpy as np
import pytest
from conftest import BUILD, DATA, ROOT, metrics_lines, needs_data, results, run, smoke
from safetensors.numpy import load_file
from scipy import stats


def study(out, *flags, **options):
    return run(*smoke("causal-embeddings", out, "--no-report", *flags), **options)


def metrics(out):
    return {r["run"]: r["metrics"] for r in results(out)}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    run(*smoke("causal-embeddings", out, "--seeds", "1,2"))
    return out


def test_the_three_stages_give_their_figures(whole):
    found = metrics(whole)
    assert 0 <= found["encoder_learned_seed1"]["ecare_dev_accuracy"] <= 1
    assert found["second_phase_learned_seed1"]["embeddings_moved"] > 0
    assert load_file(whole / "embeddings.safetensors")["wte.weight"].shape == (256, 16)
    losses = {
        arm: [found[f"{arm}_learned_seed{s}"]["validation_loss"] for s in (1, 2)]
        for arm in ("pretrained", "causal", "random")
    }
    assert len({loss for pair in losses.values() for loss in pair}) == 6
    logged = [line for line in metrics_lines(whole) if "validation_loss" in line][-1]
    assert (
        logged["validation_top1"] <= logged["validation_top5"] and {"training_top5", "gradient_norm"} <= logged.keys()
    )

    differences, _, _, attention, maps, projections = json.loads((whole / "findings.json").read_text())
    for label, difference, interval, _, verdict in differences["rows"][1:]:
        by_seed = np.subtract(losses[label.split()[0]], losses["pretrained"])
        wanted = by_seed.mean()
        low, high = map(float, interval.split(" to "))
        assert float(difference) == pytest.approx(wanted, abs=1e-4) and low <= wanted <= high
        assert high - low > 2 * 1.96 * stats.sem(by_seed) and verdict == "too few seeds"
    assert (len(differences["rows"]), len(attention["rows"]), len(maps["panels"]), len(projections["panels"])) == (
        3,
        7,
        6,
        9,
    )
    assert (whole / "report.html").read_text().count("<img") == 3


def test_each_arm_is_scored_on_causal_text(whole):
    _, losses, choices, *_ = json.loads((whole / "findings.json").read_text())
    for table in (losses, choices):
        means = {row[0].split()[0]: float(row[1]) for row in table["rows"][1:]}
        assert len(means) == 3
        for label, mean, interval, difference, *_ in table["rows"][1:]:
            low, high = map(float, interval.split(" to "))
            assert low <= float(mean) <= high
            assert float(difference or 0) == pytest.approx(means[label.split()[0]] - means["pretrained"], abs=2e-4)
    assert all(0 < float(row[1]) < np.log(256) for row in losses["rows"][1:])
    assert all(0 < float(row[1]) < 1 for row in choices["rows"][1:])


def test_each_stage_alone_goes_on_from_the_one_before(tmp_path, whole):
    assert "--stage train" in study(tmp_path / "early", "--stage", "compare", "--arms", "causal", ok=False).stderr
    study(tmp_path, "--stage", "train", "--seeds", "1,2")
    assert len(results(tmp_path)) == 2
    for stage in ("compare", "analyse"):
        run(BUILD / "bin/causal-embeddings", "--out", tmp_path, "--stage", stage, "--no-report")
    assert metrics(tmp_path) == metrics(whole) and (tmp_path / "findings.json").exists()


def test_arms_differ_in_their_embeddings_alone(tmp_path):
    study(tmp_path, "--embedding-factor", "0")
    found = metrics(tmp_path)
    assert found["second_phase_learned_seed1"]["embeddings_moved"] == 0
    assert found["causal_learned_seed1"] == found["pretrained_learned_seed1"] != found["random_learned_seed1"]
    of_one_seed = json.loads((tmp_path / "findings.json").read_text())[0]["rows"][1:]
    assert [(row[2], row[4]) for row in of_one_seed] == [("-", "too few seeds")] * 2


def test_the_encoder_learns_and_keeps_its_best_weights(tmp_path):
    flags = ["--encoder-epochs", "30", "--encoder-validations", "30", "--patience", "6", "--no-second-phase"]
    study(tmp_path, "--stage", "train", *flags)
    assert metrics(tmp_path)["encoder_learned_seed1"]["ecare_dev_accuracy"] > 0.8
    scores = [line["validation_auc"] for line in metrics_lines(tmp_path) if "validation_auc" in line]
    assert len(scores) == min(30, np.argmax(scores) + 1 + 6)
    best = load_file(tmp_path / "encoder_learned_seed1/best.safetensors")["embedding.weight"]
    assert (load_file(tmp_path / "embeddings.safetensors")["wte.weight"] == best).all()


def test_a_users_pairs(tmp_path):
    (tmp_path / "mine.csv").write_text("effect;cause\n" + "".join(f"b{n};a{n}\n" for n in range(50)))
    assert "40 training pairs" in study(tmp_path / "out", "--pairs", tmp_path / "mine.csv", "--encoding", "cope").stdout


@needs_data
def test_the_real_data_loads(tmp_path):
    done = study(tmp_path, "--data", DATA, "--stage", "train", "--encoder-epochs", "0.01")
    overlap = json.loads((tmp_path / "run.json").read_text())["baselines"]["word overlap"]
    assert 0.57 < overlap["ecare_dev_accuracy"] < 0.61 and "unseen dev items" in done.stdout


@needs_data
def test_the_downloads_have_the_hashes_of_the_data(tmp_path, mirror):
    served, env = mirror
    for file in [*DATA.glob("e-care/*.jsonl"), *DATA.glob("cnc/*.csv")]:
        (served / file.name).symlink_to(file)
    for file in DATA.glob("wikitext-2/*.tokens.gz"):
        (served / f"{file.name.split('.')[1]}.txt").write_bytes(gzip.decompress(file.read_bytes()))
    for name, count in (("e-care", 2), ("cnc", 1), ("wikitext-2", 3)):
        run(ROOT / "examples/download", name, tmp_path / name, env=env)
        assert len(list((tmp_path / name).iterdir())) == count
    assert "allenai.org" in run(ROOT / "examples/download", "atomic", tmp_path / "atomic", env=env, ok=False).stderr
