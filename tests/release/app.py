"""A small Android app that fills every part of a trace. `freeze.py` stores it with its report."""

from tests.support.android import APPLICATION, library, zipped

LLM = "org.pytorch.executorch.extension.llm"

PROJECT = {
    "settings.gradle": "include ':app'",
    "gradle/libs.versions.toml": '[libraries]\ngson = "com.google.code.gson:gson:2.8.6"',
    "app/build.gradle": APPLICATION
    + """android { externalNativeBuild { cmake { path 'src/main/cpp/CMakeLists.txt' } } }
dependencies {
    implementation 'org.pytorch:executorch-android:1.0.1'
    implementation libs.gson
    if (System.getenv('LOCAL')) { implementation files('libs/absent.aar') }
}""",
    "app/src/main/Main.java": f"""package demo;
import com.google.gson.Gson;
import {LLM}.LlmCallback;
import {LLM}.LlmModule;
class Main implements LlmCallback {{
    LlmModule module;
    void ask() {{ module.generate("a"); }}
}}""",
    "app/src/main/Screen.java": "package demo;\nclass Screen { Main main; }",
    "app/src/main/Chat.kt": """package demo
class Chat {
    init { System.loadLibrary("chat") }
    external fun ask(text: String): String
    external fun lost()
}""",
    "app/src/main/cpp/CMakeLists.txt": "project(chat)\nadd_library(chat SHARED jni.cpp)",
    "app/src/main/cpp/jni.cpp": 'extern "C" void Java_demo_Chat_ask(JNIEnv*, jobject, jstring) {}',
    "app/src/main/assets/model.tflite": b"\0\0\0\0TFL3",
    "app/src/main/jniLibs/x86_64/libdamaged.so": b"\x7fELF",
}
ENGINE = {
    "version.txt": "1.0.1",
    "runtime/executor/method.cpp": "",
    "examples/models/llama/attention.py": "class AttentionMHA: ...",
}


def content():
    engine = """const char *backend = "XnnpackBackend";
        void et_pal_init() {}
        void _ZN10executorch9extension3llm17TextDecoderRunner4stepEv() {}
        int JNI_OnLoad() { return 0x10006; }"""
    caller = "void et_pal_init(); void Java_demo_Chat_ask() { et_pal_init(); }"
    small = dict(page=4096)
    libraries = {
        "libexecutorch.so": library(engine, "-s", needs=("libfbjni.so",), **small),
        "libchat.so": library(caller, "-s", "-Wl,-soname,libchat.so", **small),
    }
    files = {f"app/{name}": each for name, each in PROJECT.items()}
    files |= {f"executorch/{name}": each for name, each in ENGINE.items()}
    files["app/app/src/main/jniLibs/x86_64/libchat.so"] = libraries["libchat.so"]
    aar = zipped({"jni/x86_64/libexecutorch.so": libraries["libexecutorch.so"]})
    return zipped(files | {"executorch-android-1.0.1.aar": aar})
