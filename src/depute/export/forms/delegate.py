"""`--to delegate`: a shared library that stock LiteRT loads as an external delegate."""

import shlex

from depute.export.forms.header import header
from depute.export.forms.package import Build, Package
from depute.library import toolchain
from depute.library.platforms import Platform


def pack(build: Build, platform: Platform) -> Package:
    name = build.contents.name
    built = toolchain.shared(build.sources(platform.architecture), platform, name)
    path = (build.destination / built[0].name).as_posix()
    path = path if "/" in path else f"./{path}"  # or else the system would search for it
    usage = [
        "# Python",
        f'delegate = load_delegate({path!r}, {{"num_threads": 4}})',
        "interpreter = Interpreter(model_path, experimental_delegates=[delegate])",
        "",
        f"// C, with {name}.h",
        f"TfLiteInterpreterOptionsAddDelegate(options, {name}_delegate_create(4));",
        "",
        "# LiteRT's benchmark",
        f"benchmark_model --graph=MODEL --external_delegate_path={shlex.quote(path)}",
    ]
    return Package({**{f.name: f for f in built}, f"{name}.h": header(build)}, [platform], usage)
