"""What a library is called in an app's code."""

import re


def class_prefix(name: str) -> str:
    """`mobile_net` gives `MobileNet`. An underscore stays before a digit, as in `Resnet_50`."""
    return re.sub("(?:^|_+)([A-Za-z])", lambda match: match[1].upper(), name)


def kotlin_package(name: str) -> str:
    return f"depute.lib{name}"  # the name by itself might be a keyword


def adding_the_delegate(name: str, threads: int | None = None) -> list[str]:
    """Returns the lines of Kotlin. Without `threads`, the delegate follows the interpreter."""
    delegate, arguments = f"{class_prefix(name)}Delegate", f"numThreads = {threads}" * bool(threads)
    return [
        f"import {kotlin_package(name)}.{delegate}",
        f"val delegate = {delegate}.create({arguments})?.also {{ options.addDelegate(it) }}",
    ]
