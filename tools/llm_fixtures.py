"""Makes the bundles in tests/llm/fixtures with Google's tools, from tiny random models.

Each needs an environment of its own, with depute, pytest and sentencepiece, and:

    python -m tools.llm_fixtures exports      # litert-torch 0.10.0, transformers 5.14
    python -m tools.llm_fixtures roles        # mediapipe 0.10.35, jax, torch
    python -m tools.llm_fixtures older        # mediapipe 0.10.21

Beside each bundle, an .npz has some tokens and the first few of their logits, from transformers or
from the NumPy network of tests/support/transformers.py.
"""

import gzip
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.support.bundles import CHATML, sentencepiece_model, tokenizer_json
from tests.support.transformers import Transformer

FOLDER = Path(__file__).parents[1] / "tests" / "llm" / "fixtures"
TOKENS = np.arange(60) * 37 % 250 + 5
NET = Transformer(1, 2, 1, head_size=4, width=8, ffn_width=8, vocabulary=300, cache_length=128)

EXPORTS = dict(
    split_cache=dict(split_cache=True),
    ring=dict(
        apply_gpu_composites=True,
        enable_gpu_dynamic_cache=False,
        sliding_window_ring_buffer_size=32,
        use_jinja_template=False,
    ),
)


def keep(bundle, logits):
    name = bundle.stem
    (FOLDER / f"{bundle.name}.gz").write_bytes(gzip.compress(bundle.read_bytes(), mtime=0))
    np.savez(FOLDER / f"{name}.npz", tokens=TOKENS, logits=np.float32(logits[:, :8]))


def exports(work):
    import torch
    import transformers
    from litert_torch.generative.export_hf.export import export

    config = transformers.Gemma3TextConfig(
        vocab_size=260,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=8,
        query_pre_attn_scalar=8,
        sliding_window=12,
        layer_types=["sliding_attention", "full_attention"],
        initializer_range=0.3,
        eos_token_id=2,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(work)
    (work / "tokenizer.json").write_bytes(tokenizer_json())
    transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(work / "tokenizer.json"), pad_token="<pad>", chat_template=CHATML
    ).save_pretrained(work)
    for name, options in EXPORTS.items():
        sizes = dict(prefill_lengths=[16], cache_length=64, quantization_recipe="")
        export(str(work), str(work / name), **sizes, **options)
        bundle = (work / name / "model.litertlm").rename(work / f"{name}.litertlm")
        keep(bundle, model(torch.tensor(TOKENS)[None]).logits[0].detach().numpy())


def task(work, name, net, tokenizer, **settings):
    from mediapipe.tasks.python.genai.bundler import llm_bundler

    parts = dict(tflite_model=net.content(), tokenizer_model=tokenizer)
    if net.separate_embedder:
        parts["tflite_embedder"] = net.embedder()
    for part, content in parts.items():
        (work / part).write_bytes(content)
        settings[part] = str(work / part)
    ends = dict(start_token="<s>", stop_tokens=["</s>", "<end_of_turn>"])
    output = str(work / f"{name}.task")
    llm_bundler.create_bundle(llm_bundler.BundleConfig(output_filename=output, **ends, **settings))
    keep(Path(output), net.logits(TOKENS))


def roles(work):
    affixes = {}
    for role in ("user", "model", "system"):
        affixes[f"prompt_prefix_{role}"] = f"<start_of_turn>{role}\n"
        affixes[f"prompt_suffix_{role}"] = "<end_of_turn>\n"
    task(work, "roles", replace(NET, separate_embedder=True), sentencepiece_model(), **affixes)


def older(work):
    task(
        work,
        "older",
        replace(NET, transposed=False),
        sentencepiece_model(spells_bytes=True),
        enable_bytes_to_unicode_mapping=True,
        system_prompt="Be brief.\n",
        prompt_prefix="<start_of_turn>user\n",
        prompt_suffix="<end_of_turn>\n<start_of_turn>model\n",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        dict(exports=exports, roles=roles, older=older)[sys.argv[1]](Path(folder))
