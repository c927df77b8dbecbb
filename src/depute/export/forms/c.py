"""`--to c`: the whole model as a static and a shared library, with a header and CMake files."""

import json

from depute.export.forms.header import header
from depute.export.forms.package import Build, Package, filled
from depute.library import toolchain
from depute.library.platforms import Platform


def pack(build: Build, platform: Platform) -> Package:
    name, sources = build.contents.name, build.sources(platform.architecture)
    built = [*toolchain.shared(sources, platform, name), toolchain.static(sources, platform, name)]
    names = dict(platform=platform.name, shared=built[0].name, static=built[-1].name)
    texts = {
        f"{name}.h": header(build),
        f"{name}_example.c": filled("example.c", name),
        f"{name}-config.cmake": filled("config.cmake", name, **names),
        "CMakeLists.txt": filled("CMakeLists.txt", name),
    }
    inputs, outputs = build.ends()
    usage = [
        "# CMakeLists.txt",
        f"add_subdirectory({json.dumps(build.destination.as_posix(), ensure_ascii=False)} {name})",
        f"target_link_libraries(app PRIVATE {name}::static)",
        "",
        f'#include "{name}.h"',
        f"{name} *instance = {name}_create(4);",
        f"const void *inputs[] = {{{_listed('input', len(inputs))}}};",
        f"void *outputs[] = {{{_listed('output', len(outputs))}}};",
        f"int status = {name}_run(instance, inputs, outputs);",
        f"{name}_destroy(instance);",
    ]
    return Package({**{file.name: file for file in built}, **texts}, [platform], usage)


def _listed(role: str, count: int) -> str:
    return ", ".join(f"{role}{number}" for number in range(count)) or "NULL"
