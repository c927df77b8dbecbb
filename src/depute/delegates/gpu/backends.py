"""The names of graphics APIs."""

import re

# By wgpu's name, from the most to the least preferred.
BACKENDS = {"Vulkan": "vulkan", "Metal": "metal", "D3D12": "d3d12", "OpenGL": "opengl"}
_OTHER_NAMES = {"gl": "opengl", "gles": "opengl", "opengles": "opengl", "dx12": "d3d12"}


def backend_named(name: str) -> str:
    plain = re.sub(r"[-_\s]", "", str(name).lower())
    if (found := _OTHER_NAMES.get(plain, plain)) not in BACKENDS.values():
        raise ValueError(f"unknown backend {name!r}: choose from {', '.join(BACKENDS.values())}")
    return found
