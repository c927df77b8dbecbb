"""Compares an export's greedy tokens with transformers, and its perplexity with LiteRT."""

import argparse
import sys
from pathlib import Path

import numpy as np

from benchmarks.llm_engines import causal_mask
from depute import llm

QUESTIONS = "What is the capital of France?", "Explain how a rainbow is formed."
GREEDY_TOKENS, TOLERANCE = 32, 0.02
# It fills the cache. On a few hundred tokens, rounding alone moves perplexity by over 2%.
TEXT = Path(__file__).parents[1] / "LICENSE"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.llm_accuracy", description=__doc__)
    parser.add_argument("folder", type=Path, help="from export_hf --keep_temporary_files=True")
    parser.add_argument("source", help="the model's name at Hugging Face, or its folder")
    arguments = parser.parse_args()
    held = [same_tokens(arguments.folder, arguments.source), same_perplexity(arguments.folder)]
    sys.exit(0 if all(held) else 1)


def same_tokens(folder, source):
    """An answer may stop early. The tokens after its end are then checked through their logits."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    peer = transformers.AutoModelForCausalLM.from_pretrained(source, dtype="float32")
    peer.generation_config.eos_token_id = None
    held = []
    with llm.load(folder / "model.tflite", tokenizer=folder) as model:
        for question in QUESTIONS:
            inputs = tokenizer.apply_chat_template(
                [dict(role="user", content=question)],
                add_generation_prompt=True,
                return_tensors="pt",
            )
            whole = peer.generate(**inputs, do_sample=False, max_new_tokens=GREEDY_TOKENS)[
                0
            ].tolist()
            prompt, wanted = whole[:-GREEDY_TOKENS], whole[-GREEDY_TOKENS:]
            reply = model.chat().send(question, temperature=0, max_tokens=GREEDY_TOKENS)
            rest = model.logits(whole[:-1])[-GREEDY_TOKENS:][len(reply.tokens) :].argmax(1).tolist()
            held.append(reply.prompt_tokens == prompt and reply.tokens + rest == wanted)
            verdict = "equal those of" if held[-1] else "DIFFER from"
            print(
                f"float32: prompt and {len(wanted)} tokens {verdict} transformers: {reply.text!r}"
            )
    return all(held)


def same_perplexity(folder):
    with llm.load(folder / "model.litertlm") as model:
        tokens = model.encode(" ".join(TEXT.read_text().split()))[: model.context_length]
        ours = model.perplexity(tokens)
    theirs = litert_perplexity(folder / "model_quantized.tflite", tokens)
    print(f"int8, {len(tokens)} tokens: perplexity {ours:.3f}, and {theirs:.3f} on LiteRT", end="")
    print(f" ({ours / theirs - 1:+.2%})")
    return abs(ours / theirs - 1) <= TOLERANCE


def litert_perplexity(path, tokens):
    from ai_edge_litert.interpreter import Interpreter

    decode = Interpreter(str(path), num_threads=2).get_signature_runner("decode")
    inputs = {n: np.zeros(d["shape"], d["dtype"]) for n, d in decode.get_input_details().items()}
    losses = []
    for position, token in enumerate(tokens[:-1]):
        inputs["tokens"][...], inputs["input_pos"][...] = token, position
        inputs["mask"][...] = causal_mask(position, inputs["mask"])
        inputs |= decode(**inputs)
        logits = np.float64(inputs.pop("logits").ravel())
        losses.append(np.logaddexp.reduce(logits) - logits[tokens[position + 1]])
    return np.exp(np.mean(losses))


if __name__ == "__main__":
    main()
