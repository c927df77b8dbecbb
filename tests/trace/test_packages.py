"""APKs, bundles and libraries, and the engines and models in them."""

import zipfile

import pytest

from tests.support.android import ABI, library, rows, zipped

TFLITE = b"\x1c\0\0\0TFL3" + bytes(100)


@pytest.mark.parametrize("form", ["apk", "aab", "apks", "parts", "folder"])
def test_each_form_of_an_app(trace, chat_dex, brain, form):
    code, native = {"classes2.dex": chat_dex}, {f"lib/{ABI}/libbrain.so": brain}
    parts = {"out/base.apk": zipped(code), "out/split_config.apk": zipped(native)}
    bundle = {"base/dex/classes.dex": chat_dex, f"base/lib/{ABI}/libbrain.so": brain}
    whole = {"a.apk": zipped(code | native), "a.aab": zipped(bundle), "a.apks": zipped(parts)}
    paths = {"parts": parts, "folder": ["out"]}.get(form, [f"a.{form}"])
    found = trace.of(parts | whole, *paths)
    assert found["kind"] == {"apk": "APK", "aab": "app bundle"}.get(form, "split APKs")
    assert rows(found["engines"], "name", "in_use", "backends") == [
        ("ExecuTorch", True, ["XNNPACK"])
    ]
    assert rows(found["natives"], "name", "descriptor", "library") == [
        ("appendTextInput", "(Ljava/lang/String;)I", "libbrain.so"),
        ("generate", "(Ljava/lang/String;)I", "libbrain.so"),
    ]
    assert rows(found["loads"], "library", "found") == [("libbrain.so", True)]
    (chat,) = found["app_code"]
    assert chat["file"].endswith(".dex!/com.acme.Chat")
    assert rows(chat["callbacks"], "name") == ["org.pytorch.executorch.extension.llm.LlmCallback"]
    assert rows(chat["calls"], "name", "natives") == [("LlmModule.generate", ["generate"])]


def test_a_base_without_its_split_has_unbound_natives(trace, chat_dex):
    found = trace.of({"base.apk": zipped({"classes.dex": chat_dex})}, "base.apk")
    assert rows(found["natives"], "bound", "note") == [(False, "libbrain.so is not here")] * 2


def test_a_library_that_nothing_loads_is_not_in_use(trace, chat_dex, brain):
    files = {"classes.dex": chat_dex, "lib/libbrain.so": brain}
    files["lib/libspare.so"] = library("void OrtGetApiBase() {}")
    found = trace.of({"a.apk": zipped(files)}, "a.apk")
    assert rows(found["engines"], "name", "in_use") == [
        ("ExecuTorch", True),
        ("ONNX Runtime", False),
    ]


def test_an_engine_runs_on_the_one_in_its_library(trace):
    both = library("void LlmInferenceEngine_CreateSession() {} void TfLiteInterpreterCreate() {}")
    code = "import com.google.mediapipe.tasks.genai.llminference.LlmInference"
    found = trace.of({"Main.kt": code, "libllm.so": both})
    assert rows(found["engines"], "name", "in_use") == [("MediaPipe", True), ("LiteRT", True)]


@pytest.mark.parametrize(
    ("source", "engine", "backends"),
    [
        (
            "void TfLiteInterpreterCreate() {} void TfLiteGpuDelegateV2Create() {}",
            "LiteRT",
            ["GPU"],
        ),
        ("void Java_com_google_ai_edge_litertlm_LiteRtLmJni_run() {}", "LiteRT-LM", []),
        ("void my_llama_decode() {} void lm_ggml_backend_vk_reg() {}", "llama.cpp", ["Vulkan"]),
        ('void OrtGetApiBase() {} char *name = "CUDAExecutionProvider";', "ONNX Runtime", []),
        ("void OgaCreateModel() {}", "ONNX Runtime GenAI", []),
        ("void _ZN3MNN11Transformer3Llm9createLLMEv() {}", "MNN", []),
        ('char *stripped = "param is too old, please regenerate";', "ncnn", ["CPU"]),
        ('char *names[] = {"mlc.json_ffi.CreateJSONFFIEngine", "vulkan"};', "MLC-LLM", []),
        ("void _ZN4mllm6Tensor5allocEv() {}", "mllm", []),
    ],
)
def test_an_engine_is_told_by_content(trace, source, engine, backends):
    found = trace.of({"libexecutorch.so": library(source, "-s")}, "libexecutorch.so")
    assert rows(found["engines"], "name", "in_use", "backends") == [(engine, True, backends)]
    assert {"mha", "kv_cache", "ffn"} <= {*rows(found["engines"][0]["hops"], "role")}


def test_to_call_an_engine_is_not_to_hold_it(trace):
    content = library("void run() { llama_decode(); }", needs=("libllama.so", "liblog.so"))
    (only,) = trace.of({"libapp.so": content}, "libapp.so")["libraries"]
    assert (only["engines"], rows(only["calls_into"], "name")) == ([], ["llama.cpp"])
    assert (only["needs"], only["missing"]) == (["libllama.so", "liblog.so"], ["libllama.so"])


def test_alignment_of_segments_and_in_the_apk(trace):
    small, large = (library("int x = 1;", page=page) for page in (4096, 16384))
    # A local header has 30 bytes and the name.
    padding = bytes(16384 - 2 * 30 - len("pad.txt") - len("lib/a.so"))
    files = {"pad.txt": padding, "lib/a.so": large, "lib/b.so": large, "lib/c.so": small}
    found = trace.of({"a.apk": zipped(files, zipfile.ZIP_STORED)}, "a.apk")
    assert rows(found["libraries"], "abi", "alignment", "aligned_16k", "aligned_in_apk") == [
        (ABI, 16384, True, True),
        (ABI, 16384, True, False),
        (ABI, 4096, False, False),
    ]
    assert found["warnings"] == [
        "a.apk!/lib/b.so does not start on a 16 KB boundary of its APK: zipalign -P 16",
        "a.apk!/lib/c.so is aligned to 4 KB, not for 16 KB pages",
    ]


def test_models(trace):
    packed = zipped({"assets/zeros.tflite": TFLITE + bytes(20 * 2**20), "res/raw/a": b"GGUF"})
    files = {"app.apk": packed, "it's a.bin": TFLITE, "notes.bin": b"not a model"}
    assert rows(trace.of(files)["models"], "file", "format", "advice") == [
        ("app.apk!/assets/zeros.tflite", "tflite", "extract it, then: depute check zeros.tflite"),
        ("app.apk!/res/raw/a", "gguf", None),
        ("it's a.bin", "tflite", """depute check 'it'"'"'s a.bin'"""),
    ]
