"""`--to android`: a Gradle library module, with Kotlin classes around the library of each ABI."""

from pathlib import Path

from depute.export.forms.app_code import escaped, float_literal
from depute.export.forms.package import Build, End, Package, filled
from depute.library import toolchain
from depute.library.app_names import adding_the_delegate, class_prefix, kotlin_package
from depute.library.platforms import ANDROID_ABIS, Platform


def pack(build: Build) -> Package:
    name = build.contents.name
    package, prefix = kotlin_package(name), class_prefix(name)
    files: dict[str, str | Path] = {
        "build.gradle": filled("android/build.gradle", name, package=package),
        "consumer-rules.pro": filled("android/consumer-rules.pro", name, package=package),
        "src/main/AndroidManifest.xml": filled("android/AndroidManifest.xml", name),
        # One file, so that exporting again never leaves a class behind that the library lacks.
        f"src/main/kotlin/{prefix}.kt": _kotlin(build),
    }
    for abi, platform in ANDROID_ABIS.items():
        library = jni_library(build, platform)
        files[f"src/main/jniLibs/{abi}/{library.name}"] = library
    return Package(files, [*ANDROID_ABIS.values()], _usage(build))


def jni_library(build: Build, platform: Platform) -> Path:
    """The library with the functions that the Kotlin calls. A desktop's JVM can load its own."""
    name, sources = build.contents.name, build.sources(platform.architecture)
    glue = filled(
        "android/jni.c",
        name,
        mangled=kotlin_package(name).replace("_", "_1").replace(".", "_"),
        has_delegate=int(bool(build.contents.delegated)),
        has_standalone=int(build.contents.standalone is not None),
        inputs=len(build.ends()[0]),
        outputs=len(build.ends()[1]),
    )
    (sources / "jni.c").write_text(glue, "ascii")
    return toolchain.shared(sources, platform, name, more=["jni.c"])[0]


def _kotlin(build: Build) -> str:
    name, classes = build.contents.name, []
    prefix = class_prefix(name)
    if build.contents.delegated:
        classes.append(filled("android/Delegate.kt", name, Name=prefix))
    if build.contents.standalone:
        inputs, outputs = (",".join(map(_tensor, ends)) for ends in build.ends())
        classes.append(
            filled("android/Model.kt", name, Name=prefix, inputs=inputs, outputs=outputs)
        )
    return filled(
        "android/Library.kt", name, package=kotlin_package(name), classes="\n".join(classes)
    )


def _tensor(end: End) -> str:
    texts = ", ".join(map(_quoted, (end.name, end.signature_name, end.type)))
    shape, scale = ", ".join(map(str, end.shape)), float_literal(end.scale)
    return f"\n{'':12}Tensor({texts}, listOf({shape}), {end.bytes}, {scale}f, {end.zero_point})"


def _quoted(text: str) -> str:
    """Kotlin's escapes are units of UTF-16."""
    return escaped(
        text, lambda each: "\\u" + each.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")
    )


def _usage(build: Build) -> list[str]:
    name, folder = build.contents.name, build.destination.as_posix()
    prefix, module = class_prefix(name), f"{name}_android"
    lines = ["// settings.gradle.kts", f'include(":{module}")']
    if folder != module:
        lines.append(f'project(":{module}").projectDir = file({_quoted(folder)})')
    lines += [
        "",
        "// app/build.gradle.kts, in dependencies",
        f'implementation(project(":{module}"))',
    ]
    if build.contents.delegated:
        lines += [
            "",
            "// With LiteRT, before the interpreter is made",
            *adding_the_delegate(name),
        ]
    if build.contents.standalone:
        lines += [
            "",
            "// With no runtime",
            f"import {kotlin_package(name)}.{prefix}Model",
            f"val model = checkNotNull({prefix}Model.create(numThreads = 4))",
            f"val inputs = {prefix}Model.inputs.map {{ it.allocate() }}",
            f"val outputs = {prefix}Model.outputs.map {{ it.allocate() }}",
            "model.run(inputs, outputs)",
        ]
    return lines
