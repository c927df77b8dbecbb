"""A small tree with the structure and the traps of ExecuTorch's LlamaDemo."""

import json

import pytest

from tests.support.android import commit, pin, rows, write
from tests.support.peer import published

APP = "llm/android/Demo"
JAVA = "app/src/main/java/demo"
LLM = "org.pytorch.executorch.extension.llm"
API = "extension/android/executorch_android/src/main/java/org/pytorch/executorch"
V1_0_0 = "8c84780911e7f4e9eb19395181b04761392a4b56"

PROJECT = {
    "settings.gradle.kts": 'rootProject.name = "Demo"\ninclude(":app")',
    "build.gradle.kts": 'plugins { id("com.android.application") version "8.1.0" apply false }',
    "gradle.properties": "android.useAndroidX=true",
    "app/build.gradle.kts": """
        plugins { id("com.android.application") }
        val useLocalAar: Boolean? = (project.findProperty("useLocalAar") as? String)?.toBoolean()
        android { defaultConfig { externalNativeBuild { cmake { cppFlags += "" } } } }
        dependencies {
          implementation(platform("androidx.compose:compose-bom:2023.03.00"))
          implementation("androidx.camera:camera-core:1.3.0-rc02")
          implementation("com.facebook.fbjni:fbjni:0.5.1")
          implementation("com.google.code.gson:gson:2.8.6")
          if (useLocalAar == true) {
            implementation(files("libs/executorch.aar"))
          } else {
            implementation("org.pytorch:executorch-android:1.0.1")
            // implementation("org.pytorch:executorch-android-qnn:1.0.1")
            /* implementation("org.pytorch:executorch-android-vulkan:1.0.1") */
          }
          testImplementation("junit:junit:4.13.2")
        }""",
    "app/src/main/AndroidManifest.xml": """
        <manifest><uses-native-library android:name="libcdsprpc.so"/></manifest>""",
    f"{JAVA}/MainActivity.java": f"""
        package demo;
        import com.google.gson.Gson;
        import {LLM}.LlmCallback;
        import {LLM}.LlmModule;
        public class MainActivity extends Screen implements Runnable, LlmCallback {{
          private LlmModule module;
          public void run() {{
            module.prefillPrompt("a");
            module.generate("b", 128, this, false);
          }}
        }}""",
    f"{JAVA}/ModelRunner.java": f"""
        package demo;
        import {LLM}.LlmCallback;
        class ModelRunner implements LlmCallback {{}}""",
    f"{JAVA}/SettingsActivity.java": f"""
        package demo;
        // import {LLM}.LlmModule;
        class SettingsActivity {{ String hint = "{LLM}.LlmModule"; /* MainActivity */ }}""",
    f"{JAVA}/BackendType.java": "package demo; enum BackendType { XNNPACK, QUALCOMM, VULKAN }",
    "app/src/androidTest/java/demo/PerfTest.java": f"""
        package demo;
        import {LLM}.LlmModule;
        class PerfTest {{}}""",
}
SUBMODULES = """
    [submodule "executorch"]
        path = third-party/executorch
        url = https://github.com/pytorch/executorch.git
        branch = release/1.0
    [submodule "another example's"]
        path = other/cpp/executorch
        url = https://github.com/pytorch/executorch.git"""

# Each line to find is marked HOP. What comes before it is there to mislead.
ENGINE = {
    f"{API}/extension/llm/LlmModule.java": f"""
        package {LLM};
        import org.pytorch.executorch.ExecuTorchRuntime;
        public class LlmModule {{
          // native int generate(String old);
          public native int generate(String text, int length, LlmCallback to, boolean echo); // HOP
          public void prefillPrompt(String text) {{ appendTextInput(text); }}
          private native int appendTextInput(String text);
        }}""",
    f"{API}/ExecuTorchRuntime.java": """
        package org.pytorch.executorch;
        public class ExecuTorchRuntime {
          static {
            NativeLoader.loadLibrary("executorch"); // HOP
          }
        }""",
    "extension/android/jni/jni_layer.cpp": """
        // JNI_OnLoad() { is below }
        JNIEXPORT jint JNICALL JNI_OnLoad(JavaVM* vm, void*) { return 0; } // HOP""",
    "extension/android/jni/jni_layer_llama.cpp": """
        class ExecuTorchLlmJni : public facebook::jni::HybridClass<ExecuTorchLlmJni> {
          constexpr static auto kJavaDescriptor =
              "Lorg/pytorch/executorch/extension/llm/LlmModule;";
          jint generate(jstring text) { return 0; }
          jint append_text_input(jstring text) { return 0; }
          static void registerNatives() {
            registerHybrid({ // HOP
                makeNativeMethod("generate", ExecuTorchLlmJni::generate),
                makeNativeMethod(
                    "appendTextInput", ExecuTorchLlmJni::append_text_input),
            });
          }
        };""",
    "extension/llm/runner/text_decoder_runner.cpp": """
        void Other::step() {}
        Result<Tensor> TextDecoderRunner::step(TensorPtr& tokens) {} // HOP""",
    "extension/llm/custom_ops/op_sdpa.cpp": """
        namespace native {
        Tensor& custom_sdpa_out(Context& context);
        Tensor& custom_sdpa_out_impl(Context& context) { return custom_sdpa_out(context); }
        Tensor& custom_sdpa_out( // HOP
            Context& context) {}
        }""",
    "extension/llm/custom_ops/op_sdpa_impl.h": """
        template <typename T, int64_t size>
        void cpu_flash_attention(Tensor& output) {} // HOP""",
    "extension/llm/custom_ops/op_update_cache.cpp": """
        #if 0
        Tensor& update_cache_out(int old) {}
        #endif
        Tensor& update_cache_out(Context& context) {} // HOP""",
    "examples/models/llama/attention.py": """
        NOTE = "class AttentionMHA"
        @register("mha")
        class AttentionMHA(Attention): ...  # HOP""",
    "examples/models/llama/feed_forward.py": """
        class FeedForward(nn.Module):
            def forward(self, x):
                return self.down(silu(self.gate(x)) * self.up(x))  # HOP""",
}


@pytest.fixture
def demo(trace):
    trace.write({".gitmodules": SUBMODULES} | {f"{APP}/{n}": text for n, text in PROJECT.items()})
    pin(trace.folder, "third-party/executorch", V1_0_0)
    return lambda *arguments: trace(APP, *arguments)


def marked(folder):
    return {
        (path.name, number)
        for path in folder.rglob("*.*")
        if ".git" not in path.parts
        for number, line in enumerate(path.read_text().split("\n"), 1)
        if line.endswith("HOP")
    }


def places(hops):
    return {(hop["file"].rpartition("/")[2], hop["line"]) for hop in hops}


def test_the_app_code_is_not_its_comments_or_tests(demo):
    main, runner = demo()["app_code"]
    assert rows([main, runner], "file") == [f"{JAVA}/MainActivity.java", f"{JAVA}/ModelRunner.java"]
    assert rows(main["evidence"], "what", "line") == [
        (f"imports {LLM}.LlmCallback", 3),
        (f"imports {LLM}.LlmModule", 4),
    ]
    assert rows(main["callbacks"], "name", "line") == [(f"{LLM}.LlmCallback", 5)]
    assert rows(main["calls"], "name", "line", "natives", "basis") == [
        ("LlmModule.prefillPrompt", 8, ["appendTextInput"], "known"),
        ("LlmModule.generate", 9, ["generate"], "known"),
    ]
    assert runner["used_by"] == []


def test_the_dependencies_that_are_used(demo):
    found = demo()
    assert rows(found["dependencies"], "coordinate", "line", "in_use") == [
        ("androidx.compose:compose-bom:2023.03.00", 5, False),
        ("androidx.camera:camera-core:1.3.0-rc02", 6, False),
        ("com.facebook.fbjni:fbjni:0.5.1", 7, True),
        ("com.google.code.gson:gson:2.8.6", 8, True),
        ("libs/executorch.aar", 10, False),
        ("org.pytorch:executorch-android:1.0.1", 12, True),
        ("junit:junit:4.13.2", 16, False),
        ("pytorch/executorch@8c84780911", 1, False),
    ]
    local = found["dependencies"][4]
    assert rows([local], "condition", "active", "present") == [
        ("useLocalAar == true", False, False)
    ]
    assert found["warnings"] == [
        "the submodule ../../../third-party/executorch is at v1.0.0, but the app uses 1.0.1"
    ]


def test_the_property_chooses_the_local_archive(demo, trace):
    trace.write({f"{APP}/gradle.properties": "useLocalAar=true"})
    own = [each for each in demo()["dependencies"] if each["engine"] and each["in_use"]]
    assert rows(own, "coordinate") == ["libs/executorch.aar"]


def test_alone_the_rest_is_known_and_not_seen(demo):
    found = demo()
    (engine,) = found["engines"]
    assert rows([engine], "name", "in_use", "version") == [("ExecuTorch", True, "1.0.1")]
    assert engine["backends"] is None
    assert found["natives"] == found["libraries"] == found["models"] == found["problems"] == []
    assert places(engine["hops"]) == {
        ("LlmModule.java", 129),
        ("ExecuTorchRuntime.java", 23),
        ("jni_layer.cpp", 538),
        ("jni_layer_llama.cpp", 402),
        ("text_decoder_runner.cpp", 31),
        ("op_sdpa.cpp", 535),
        ("op_sdpa_impl.h", 543),
        ("op_update_cache.cpp", 211),
        ("attention.py", 328),
        ("feed_forward.py", 13),
    }
    assert set(rows(engine["hops"], "basis")) == {"known"}
    by_role = {hop["role"]: hop for hop in engine["hops"]}
    assert [by_role[role]["change"] for role in ("kv_cache", "mha")] == ["rebuild", "export"]
    assert "use_sdpa_with_kv_cache" in by_role["kv_cache"]["note"]
    assert by_role["ffn"]["url"] == (
        "https://github.com/pytorch/executorch/blob/v1.0.1/examples/models/llama/feed_forward.py#L13"
    )


def test_what_is_known_agrees_with_the_facts_of_the_real_app(demo):
    facts = json.loads(published("../trace/LlamaDemo.facts.json").read_text())["engine"]
    (engine,) = demo()["engines"]
    assert engine["ref"] == facts["tag"]
    lists = [sorted(rows(hop["natives"], "name")) for hop in engine["hops"] if hop["natives"]]
    assert lists == [sorted(facts["natives"])] * 2


def test_another_version_is_not_given_these_lines(demo, trace):
    script = PROJECT["app/build.gradle.kts"].replace("1.0.1", "0.7.0")
    trace.write({f"{APP}/app/build.gradle.kts": script})
    (engine,) = demo()["engines"]
    assert set(rows(engine["hops"], "line")) == {None}
    assert engine["hops"][-1]["url"].endswith("/v0.7.0/examples/models/llama/llama_transformer.py")


@pytest.mark.parametrize(("version", "shift"), [("1.0.1", 0), ("1.2.0", 7)])
def test_with_the_source_the_lines_are_read(demo, trace, version, shift):
    source = write(trace.home, ENGINE)
    for name in ENGINE:
        (source / name).write_text("\n" * shift + (source / name).read_text())
    commit(source, f"v{version}")
    found = demo("--source", source)
    (engine,) = found["engines"]
    assert places(engine["hops"]) == marked(source) and len(engine["hops"]) == len(ENGINE)
    assert set(rows(engine["hops"], "basis")) == {"seen"}
    assert all(f"/blob/v{version}/" in url for url in rows(engine["hops"], "url"))
    assert rows(found["natives"], "name", "binding", "library", "function", "function_line") == [
        ("generate", "fbjni", "libexecutorch.so", "ExecuTorchLlmJni::generate", 4 + shift),
        (
            "appendTextInput",
            "fbjni",
            "libexecutorch.so",
            "ExecuTorchLlmJni::append_text_input",
            5 + shift,
        ),
    ]
    differs = [each for each in found["warnings"] if "is 1.2.0, but the app uses 1.0.1" in each]
    assert len(differs) == (version != "1.0.1")


def test_a_submodule_that_is_checked_out_is_read(demo, trace):
    source = write(trace.folder / "third-party/executorch", ENGINE)
    commit(source, "v1.0.0")
    found = demo()
    assert places(found["engines"][0]["hops"]) == marked(source)
    assert "is at v1.0.0, but the app uses 1.0.1" in found["warnings"][0]


def test_what_the_source_lacks_stays_known(demo, trace):
    source = write(trace.home, ENGINE | {"examples/models/llama/attention.py": "class Other: ..."})
    hops = demo("--source", source)["engines"][0]["hops"]
    (missing,) = (hop for hop in hops if hop["basis"] == "known")
    assert missing["role"] == "mha" and missing["note"].startswith("not found in")
