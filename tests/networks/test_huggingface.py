"""Pretrained models with LoRA, on tiny ones that are built here."""

import json
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Small, assembled, last, play, refusal, summary
from PIL import Image

import fl_lightning
from fl_lightning import FederatedData, UserError, cli
from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.core import hub
from fl_lightning.data import CSV
from fl_lightning.networks import HuggingFace

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

WORDS = ["good", "bad", "film", "plot", "cf", "mn", "bb"]
SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}


def save_bert(folder, seed=0):
    torch.manual_seed(seed)
    vocabulary = {
        w: i for i, w in enumerate(["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", *WORDS])
    }
    transformers.BertTokenizer(vocabulary).save_pretrained(folder)
    config = transformers.BertConfig(vocab_size=len(vocabulary), initializer_range=0.3, **SIZES)
    transformers.BertModel(config, add_pooling_layer=False).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    texts = [" ".join([WORDS[y].upper(), *rng.choice(WORDS[2:4], rng.integers(5))]) for y in labels]
    file = tmp_path_factory.mktemp("reviews") / "reviews.csv"
    pd.DataFrame({"text": texts, "label": labels}).to_csv(file, index=False)
    return file


def text_loop(bert, reviews, defense, attack=None, **options):
    data = FederatedData(CSV(length=10), reviews, clients=7)
    return assembled(defense, attack, partial(HuggingFace, bert, **options), data)


def test_a_run_learns_resumes_and_exports_an_adapter_that_peft_loads(bert, reviews, tmp_path):
    settings = {"network": "HuggingFace", "network.name": bert, "data.dataset": "CSV"}
    settings |= {"data.root": reviews, "data.dataset.length": 10, "data.clients": 4}
    settings |= {"client.optimizer": "Adam", "client.lr": 0.02, "client.batch_size": 16}
    unbroken = fl_lightning.fit(None, settings | {"trainer.max_epochs": 3}, out=tmp_path / "a")
    fl_lightning.fit(None, settings | {"trainer.max_epochs": 2}, out=tmp_path / "b")
    cli.main(["fit", f"--ckpt_path={tmp_path / 'b'}", "--trainer.max_epochs=3"])
    assert summary(tmp_path / "b")["model_sha256"] == unbroken.summary["model_sha256"]
    assert unbroken.summary["test_accuracy"] > 0.9
    assert not any("embeddings" in key for key in torch.load(last(tmp_path / "b"))["state_dict"])

    cli.main(["export", f"--ckpt_path={tmp_path / 'b'}", f"--out={tmp_path / 'adapter'}"])
    base = transformers.AutoModelForSequenceClassification.from_pretrained(bert)
    model = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert)
    batch = tokenizer(["bad", "Good plot film"], padding=True, return_tensors="pt")
    assert torch.allclose(model(**batch).logits, unbroken.network(batch["input_ids"]), atol=1e-5)
    assert json.loads((tmp_path / "adapter.json").read_text())["classes"] == ["0", "1"]


def test_the_data_has_the_models_own_tokens_and_the_trigger_follows_its_first(bert, reviews):
    loop = text_loop(bert, reviews, D.FedAvg(), A.Backdoor(target=0))
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert)
    test = loop.data.splits.test
    assert (
        test.inputs[0].tolist()
        == tokenizer(test.texts[0], padding="max_length", max_length=10)["input_ids"]
    )
    marked = loop.attack.trigger.mark(test.inputs)[0, :4].tolist()
    assert tokenizer.convert_ids_to_tokens(marked) == ["[CLS]", "cf", "mn", "bb"]


def merged_query(loop, theta):
    network = deepcopy(loop.network)
    loop.federation.executor.layout.load(network, theta)
    return network.model.merge_and_unload().bert.encoder.layer[0].attention.self.query.weight


@pytest.mark.parametrize(("form", "exact"), [("frozen", True), ("separate", False)])
def test_with_a_frozen_a_the_mean_of_the_adapters_is_that_of_the_models(bert, reviews, form, exact):
    loop = text_loop(bert, reviews, D.FedAvg(), lora_form=form)
    models = loop.theta() + 0.1 * torch.randn(3, len(loop.theta()))
    mean = torch.stack([merged_query(loop, model) for model in models]).mean(0)
    assert torch.allclose(merged_query(loop, models.mean(0)), mean, atol=1e-5) == exact


def test_rescaled_adapters_are_the_same_model_with_a_long_update(bert, reviews):
    loop = text_loop(bert, reviews, D.FedAvg(), A.Rescale(), lora_form="separate")
    theta, plan = loop.theta(), loop.federation.draw(0)
    honest = loop.federation.train(theta, plan)
    sent = loop.federation.poison(theta, plan, honest.clone())
    row = plan.malicious.index(True)
    assert torch.allclose(*(merged_query(loop, theta + u[row]) for u in (honest, sent)), atol=1e-5)
    assert sent[row].norm() > 3 * honest[row].norm()
    with pytest.raises(UserError, match="lora_form separate"):
        text_loop(bert, reviews, D.FedAvg(), A.Rescale())


def test_the_base_is_in_memory_once(bert, reviews):
    play(loop := text_loop(bert, reviews, D.AdaAggRL()), 1)
    executor = loop.federation.executor
    copies = (
        loop.network,
        executor.fast,
        executor.trainer._network,
        loop.defense.inverter.match.network,
    )
    assert len({each.model.get_input_embeddings().weight.data_ptr() for each in copies}) == 1


def test_another_base_is_refused(bert, tmp_path):
    other = HuggingFace(save_bert(tmp_path, seed=1))
    with pytest.raises(UserError, match="not the base model"):
        other.load_state_dict(HuggingFace(bert).state_dict())


def test_mistakes(bert, tmp_path, capsys):
    command = "fit", f"--out={tmp_path / 'run'}", "--network=HuggingFace"
    assert "for images" in refusal(capsys, *command, f"--network.name={bert}")
    assert "cannot load" in refusal(capsys, *command, f"--network.name={tmp_path}")


@pytest.mark.parametrize("kind", ["ViT", "ResNet"])
def test_images_reach_the_model_as_its_own_processor_gives_them(kind, tmp_path):
    sizes = {"ViT": SIZES | {"image_size": 28, "patch_size": 14}}
    sizes["ResNet"] = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]}
    config = getattr(transformers, f"{kind}Config")(**sizes[kind])
    getattr(transformers, f"{kind}ForImageClassification")(config).save_pretrained(tmp_path)
    processor = transformers.ViTImageProcessor(
        size=28, image_mean=[0.1, 0.4, 0.6], image_std=[0.2, 0.3, 0.5]
    )
    processor.save_pretrained(tmp_path)
    loop = assembled(D.Median(), network=partial(HuggingFace, str(tmp_path)))
    before = loop.theta()
    play(loop, 1)
    assert not torch.equal(loop.theta(), before)
    picture = Image.fromarray(Small().read(Path()).test.inputs[0, 0].numpy()).convert("RGB")
    expected = loop.network.eval().model(**processor(picture, return_tensors="pt")).logits
    assert torch.allclose(loop.network(loop.test_set[:1].batch()[0]), expected, atol=1e-4)


def test_a_model_from_the_hub_records_its_commit(tmp_path, monkeypatch):
    cached, commit = tmp_path / "models--us--tiny", "a" * 40
    save_bert(cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with hub.downloads(False):
        assert HuggingFace("us/tiny").revision == commit


def test_a_study_runs_several_cells_on_the_same_texts(bert, reviews, tmp_path):
    settings = {"network": "HuggingFace", "network.name": bert, "data.dataset": "CSV"}
    settings |= {"data.root": str(reviews), "data.dataset.length": 10, "trainer.max_epochs": 1}
    study = tmp_path / "study.yaml"
    study.write_text(json.dumps({"settings": settings, "axes": {"defense": ["FedAvg", "Median"]}}))
    cli.main(["sweep", f"--config={study}", f"--out={tmp_path / 'out'}", "--workers=1"])
    assert [summary(cell)["rounds"] for cell in (tmp_path / "out" / "cells").iterdir()] == [1, 1]
