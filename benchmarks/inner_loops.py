"""Has llvm-mca simulate the inner loops, on cores that are not at hand. This is not a timing.

python -m benchmarks.inner_loops [PATH_OF_LLVM_MCA]
"""

import re
import subprocess
import sys

from tests.support.assembly import EVERY_ISA, busiest_kernel, count, dot_of, inner_loop, layer

CORES = [
    ("neon", "cortex-a53"),
    ("neon-dot", "cortex-a55"),
    ("neon-dot", "neoverse-n1"),
    ("neon-i8mm", "cortex-a510"),
    ("neon-i8mm", "neoverse-n2"),
    ("neon-i8mm", "neoverse-v2"),
    ("sse4.1", "nehalem"),
    ("avx2", "skylake"),
    ("avx-vnni", "alderlake"),
    ("avx512-vbmi", "icelake-server"),
    ("avx512-vbmi", "znver4"),
]
LAYERS = {
    "1x1, float": ("CONV_2D", "FLOAT32", 1, 192, 96),
    "1x1, int8": ("CONV_2D", "INT8", 1, 192, 96),
    "Depthwise, float": ("DEPTHWISE_CONV_2D", "FLOAT32", 3, 192, 192),
    "Depthwise, int8": ("DEPTHWISE_CONV_2D", "INT8", 3, 192, 192),
}
PASSES = 200


def simulated(program, target, core, lines, figure):
    flags = f"-mtriple={target.architecture}", f"-mcpu={core}", f"-iterations={PASSES}"
    features = "-mattr=" + ",".join(f"+{name}" for name in target.features)
    text = "\n".join(lines)
    done = subprocess.run([program, *flags, features], input=text, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return float(re.search(rf"{figure}: +([\d.]+)", done.stdout)[1])


def share(program, target, core, op, type, *shape):
    """The cycles that the loop's multiplications would take alone, over those that it takes."""
    is_depthwise = op == "DEPTHWISE_CONV_2D"
    dot = dot_of(target, type).replace("smmla", "sdot" if is_depthwise else "smmla")
    loop = inner_loop(busiest_kernel(layer(op, type, *shape), target), dot)
    dots = [line for line in loop if count([line], dot)]
    alone = simulated(program, target, core, dots, "Block RThroughput")
    return alone * PASSES / simulated(program, target, core, loop, "Total Cycles")


def main(program="llvm-mca"):
    print(f"| Instruction set | Core | {' | '.join(LAYERS)} |\n|---|---|{'--:|' * len(LAYERS)}")
    for name, core in CORES:
        shares = (share(program, EVERY_ISA[name], core, *case) for case in LAYERS.values())
        print(f"| `{name}` | {core} | {' | '.join(f'{s:.0%}' for s in shares)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
