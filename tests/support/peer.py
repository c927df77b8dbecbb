"""What comes from outside the project: LiteRT, and published models. Tests skip without them."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODELS = Path(os.environ.get("DEPUTE_TEST_MODELS", ROOT.parent / "shared" / "models"))


def published(name):
    if not MODELS.is_dir():
        pytest.skip("the published models are not here: set DEPUTE_TEST_MODELS")
    return MODELS / name


def litert(content, kernels="BUILTIN_REF", **arguments):
    module = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = module.OpResolverType[kernels]
    return module.Interpreter(
        model_content=content, experimental_op_resolver_type=resolver, **arguments
    )
