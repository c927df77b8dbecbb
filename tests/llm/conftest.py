import gzip
from pathlib import Path

import pytest

from depute import llm
from tests.support.bundles import litertlm
from tests.support.transformers import Transformer

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(autouse=True)
def _libraries():
    for library in ("jinja2", "sentencepiece", "tokenizers"):
        pytest.importorskip(library)


@pytest.fixture(scope="session")
def net():
    return Transformer(vocabulary=260, cache_length=128)


@pytest.fixture(scope="session")
def bundle(net, tmp_path_factory):
    return litertlm(tmp_path_factory.mktemp("bundle"), net)


@pytest.fixture(scope="session")
def model(bundle):
    with llm.load(bundle, delegates="reference") as loaded:
        yield loaded


@pytest.fixture
def made_by_google(tmp_path):
    """Unpacks one of the bundles that tools/llm_fixtures.py has made."""

    def unpacked(name):
        (tmp_path / name).write_bytes(gzip.decompress((FIXTURES / f"{name}.gz").read_bytes()))
        return tmp_path / name

    return unpacked
