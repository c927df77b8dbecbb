"""What comes from outside the project: LiteRT, and published models. Tests skip without them."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODELS = Path(os.environ.get("DEPUTE_TEST_MODELS", ROOT / "models"))


def published(name):
    """A model, or with `inputs/` in front an input. Those lie beside the models, or in `inputs`."""
    inputs = MODELS / "inputs" if (MODELS / "inputs").is_dir() else MODELS
    if not (inputs / "expected.json").is_file():  # it is written last
        pytest.skip("the published models are not here: run `python -m tools.models`")
    first, _, rest = name.partition("/")
    return inputs / rest if first == "inputs" else MODELS / name


def litert(content, kernels="BUILTIN_REF", **arguments):
    module = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = module.OpResolverType[kernels]
    return module.Interpreter(
        model_content=content, experimental_op_resolver_type=resolver, **arguments
    )
