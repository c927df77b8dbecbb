import json
import mmap
import zipfile
from contextlib import suppress

import numpy as np
import pytest

from depute import ModelError, llm
from depute.llm import bundles
from depute.llm.bundles.bundle import DECODER
from depute.model import file
from tests.support.bundles import (
    CHATML,
    START,
    TURN_END,
    TURN_START,
    bytes_as_tokens,
    litertlm,
    sentencepiece_model,
    tokenizer_json,
)
from tests.support.transformers import Transformer

SMALL = Transformer(1, prefill_lengths=(64,), cache_length=128)
EARLIER = [dict(role="user", content="a"), dict(role="assistant", content="b")]


def prompt(model, system=None):
    """The tokens that a second message is answered from."""
    chat = model.chat(system)
    chat.messages += EARLIER
    return chat.send("c", max_tokens=1).prompt_tokens


def test_metadata(tmp_path):
    path = litertlm(
        tmp_path,
        SMALL,
        start_token=dict(token_ids=dict(ids=[3, 300])),
        stop_tokens=[dict(token_str="é!"), dict(token_ids=dict(ids=[-1]))],
        sampler_params=dict(type="TOP_P", k=7, p=0.5, temperature=0.25),
        pad_token=dict(token_str="<pad>"),
        suppress_tokens=dict(ids=[8, 200]),
    )
    found = bundles.read(path)
    assert (found.start, found.stops, found.padding) == ((3, 300), ["é!", (-1,)], "<pad>")
    assert found.sampling == dict(top_k=7, top_p=0.5, temperature=0.25)
    assert (found.suppressed, found.template) == ((8, 200), CHATML)
    assert found.tokenizer == tokenizer_json()


@pytest.mark.parametrize("name", ["ring.litertlm", "roles.task"])
def test_weights_are_views_on_the_file(name, made_by_google, monkeypatch):
    monkeypatch.setattr(file, "LARGEST_COPIED", 0)
    for model in bundles.read(made_by_google(name)).models.values():
        assert isinstance(model.content.obj, mmap.mmap)


def test_the_affixes_that_the_exporter_finds(made_by_google):
    with llm.load(made_by_google("ring.litertlm"), delegates="reference") as model:
        assert model.decode(model.chat().send("c", max_tokens=1).prompt_tokens) == (
            "<|im_start|>user\nc<|im_end|>\n<|im_start|>assistant\n"
        )


TURNS = (
    "<start_of_turn>user\na<end_of_turn>\n<start_of_turn>model\nb<end_of_turn>\n"
    "<start_of_turn>user\nc<end_of_turn>\n<start_of_turn>model\n"
)


def test_a_task_with_roles(made_by_google):
    import sentencepiece

    path = made_by_google("roles.task")
    peer = sentencepiece.SentencePieceProcessor()
    with zipfile.ZipFile(path) as archive:
        peer.LoadFromSerializedProto(archive.read("TOKENIZER_MODEL"))
    with llm.load(path, delegates="reference") as model:
        text = f"<start_of_turn>system\né<end_of_turn>\n{TURNS}"
        assert prompt(model, "é") == [peer.bos_id(), *peer.Encode(text)]


def test_an_older_task_that_spells_bytes(made_by_google):
    with llm.load(made_by_google("older.task"), delegates="reference") as model:
        assert model.decode(prompt(model)) == f"<s>Be brief.\n{TURNS}"
        assert model.decode(model.encode("é 字\n")) == "<s>é 字\n"


def test_a_task_that_was_zipped_again(made_by_google, tmp_path):
    path = made_by_google("roles.task")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "new", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name), zipfile.ZIP_DEFLATED)
    first, second = (bundles.read(each).models[DECODER] for each in (path, tmp_path / "new"))
    assert first.content == second.content


@pytest.fixture
def loose(tmp_path):
    (tmp_path / "model.tflite").write_bytes(SMALL.content())
    (tmp_path / "tokenizer.json").write_bytes(tokenizer_json())
    return tmp_path


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
@pytest.mark.slow
def test_files_beside_a_tokenizer(loose, encoding, newline):
    texts = {
        "tokenizer.json": tokenizer_json().decode(),
        "chat_template.jinja": "{{ bos_token }}{{ messages[-1].content }}\n{{ eos_token }}",
        "tokenizer_config.json": json.dumps(dict(bos_token=dict(content="<s>"), eos_token="<pad>")),
    }
    for name, text in texts.items():
        (loose / name).write_text(text, encoding, newline=newline)
    with llm.load(loose / "model.tflite", loose, delegates="reference") as model:
        assert prompt(model) == [START, *bytes_as_tokens("c\n"), 0]


def test_a_template_in_the_tokenizers_settings(loose):
    listed = [dict(name="tools", template="no"), dict(name="default", template=CHATML)]
    (loose / "tokenizer_config.json").write_text(json.dumps(dict(chat_template=listed)))
    with llm.load(loose / "model.tflite", loose / "tokenizer.json", delegates="reference") as model:
        assert prompt(model)[:8] == [TURN_START, *bytes_as_tokens("user\na"), TURN_END]


def test_a_tokenizer_with_nothing_beside_it(loose):
    (loose / "pieces").write_bytes(sentencepiece_model())
    with llm.load(loose / "model.tflite", loose / "pieces", delegates="reference") as model:
        assert not model.has_chat_template
        assert model.decode(prompt(model)) == "<s>abc"


@pytest.mark.parametrize("name", ["bundle.litertlm", "roles.task"])
@pytest.mark.slow
def test_damage_is_an_error_or_harmless(name, made_by_google, tmp_path, pytestconfig):
    is_task = name.endswith("task")
    whole = (made_by_google(name) if is_task else litertlm(tmp_path, SMALL)).read_bytes()
    rng, path = np.random.default_rng(0), tmp_path / "damaged"
    for size in (9, 30, 100, 20_000, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ModelError, match=r"damaged: .*(truncated|ZIP archive cannot)"):
            llm.load(path)
    # Where the headers, the metadata and the tokenizer are.
    if is_task:
        places = [*range(80), *range(len(whole) - 300, len(whole))]
    else:
        places = [*range(8, 600), *range(1 << 14, (1 << 14) + 200), *range(1 << 15, (1 << 15) + 50)]
    for place in rng.choice(places, 20 * pytestconfig.getoption("effort")):
        path.write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        with suppress(ModelError):
            llm.load(path, delegates="reference").close()
