"""Prints a Markdown table of depute's speed against XNNPACK, OpenVINO and the CPU's peak."""

import argparse
from pathlib import Path

from benchmarks import speed
from benchmarks.timing import in_a_new_process
from depute.delegates import Simd


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw it, as SVG or PNG")
    arguments = parser.parse_args()
    if missing := [str(path) for path in arguments.models if not path.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}")

    title = f"{Simd().device}, num_threads={arguments.threads}"
    print(f"{title}\n\n{speed.HEADER}")
    results = []
    for path in arguments.models:
        results.append(in_a_new_process(speed.measure, path, arguments.threads))
        print(speed.row(results[-1]), flush=True)
    print("", *speed.means(results), sep="\n")
    if arguments.chart:
        from benchmarks import chart

        chart.draw(results, title, arguments.chart)


if __name__ == "__main__":
    main()
