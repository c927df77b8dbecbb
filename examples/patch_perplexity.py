"""Prints a model's perplexity on the start of a text, as it is and with each patch.

python examples/patch_perplexity.py MODEL TEXT_FILE PATCH.py ...
"""

import sys
from pathlib import Path

import depute.llm


def main(path, text_file, *patches):
    text = " ".join(Path(text_file).read_text(encoding="utf-8").split())
    for name in (None, *patches):
        patch = name and depute.llm.Patch.from_file(name)
        with depute.llm.load(path, delegates=patch) as model:
            tokens = model.encode(text)[: model.context_length]
            print(f"{model.perplexity(tokens):.2f} on {len(tokens)} tokens: {name or 'no patch'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
