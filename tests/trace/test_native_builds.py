"""Apps that compile their own JNI code, and bring the engine in through CMake."""

import pytest

from tests.support.android import APPLICATION, pin, rows

CPP = "app/src/main/cpp"
COMMIT = "0123456789abcdef0123456789abcdef01234567"
APP = {
    "settings.gradle": "include ':app'",
    "app/build.gradle": APPLICATION
    + "android { externalNativeBuild { cmake { path 'src/main/cpp/CMakeLists.txt' } } }",
    "app/src/main/Chat.kt": """
        package my.chat
        class Chat {
            init { System.loadLibrary("chat") }
            external fun ask(text: String): String
        }""",
}
JNI = """
    #include <jni.h>
    #include "session.h"
    extern "C" JNIEXPORT jstring JNICALL
    Java_my_chat_Chat_ask(JNIEnv* env, jobject, jstring text) {}"""
TARGET = """
    project(chat)
    file(GLOB SOURCES *.cpp)
    add_library(${CMAKE_PROJECT_NAME} SHARED ${SOURCES})
    """


def project(cmake, header):
    own = {"CMakeLists.txt": TARGET + cmake, "jni.cpp": JNI, "session.h": header}
    return APP | {f"{CPP}/{name}": text for name, text in own.items()}


def test_a_submodule_gives_the_commit_to_link_to(trace):
    files = project("add_subdirectory(../../../../llama.cpp out)", '#include "llama.h"')
    modules = '[submodule "l"]\n\tpath = llama.cpp\n\turl = git@github.com:someone/llama.cpp.git'
    pin(trace.write(files | {".gitmodules": modules}), "llama.cpp", COMMIT)
    found = trace(".")
    assert rows(found["dependencies"], "coordinate", "kind", "in_use") == [
        ("llama.cpp", "cmake", True),
        ("someone/llama.cpp@0123456789", "submodule", True),
    ]
    assert rows(found["natives"], "library", "function_file", "function_line", "engine") == [
        ("libchat.so", f"{CPP}/jni.cpp", 4, "llama.cpp")
    ]
    assert found["loads"][0]["built_by"]["line"] == 3
    ffn = found["engines"][0]["hops"][-1]
    assert ffn["url"] == f"https://github.com/someone/llama.cpp/blob/{COMMIT}/src/llama-graph.cpp"


@pytest.mark.parametrize(
    ("cmake", "header", "engine", "ref"),
    [
        (
            "set(ncnn_DIR ${CMAKE_SOURCE_DIR}/ncnn-20240410-android/${ANDROID_ABI})\n"
            "find_package(ncnn REQUIRED)",
            "static ncnn::Net net;",
            "ncnn",
            "20240410",
        ),
        (
            "FetchContent_Declare(llama GIT_REPOSITORY https://a.test/llama.cpp GIT_TAG b5000)",
            "#include <llama.h>",
            "llama.cpp",
            "b5000",
        ),
        (
            "add_library(MNN SHARED IMPORTED)\n"
            "set_target_properties(MNN PROPERTIES IMPORTED_LOCATION libs/mnn-3.2.0/libMNN.so)",
            "#include <MNN/Interpreter.hpp>",
            "MNN",
            "3.2.0",
        ),
    ],
    ids=["package", "fetched", "prebuilt"],
)
def test_the_engine_and_its_version(trace, cmake, header, engine, ref):
    found = trace.of(project(cmake, header))
    assert rows(found["engines"], "name", "in_use", "ref") == [(engine, True, ref)]
    assert rows(found["dependencies"], "kind", "in_use") == [("cmake", True)]


def test_to_link_an_engine_is_not_to_call_it(trace):
    cmake = """
        find_package(ncnn)
        target_link_libraries(chat ncnn)
        option(WITH_MNN "" OFF)
        if(WITH_MNN)
          find_package(MNN)
        endif()
        # find_package(onnxruntime)"""
    files = project(cmake, "// ncnn::Net net;\n#include <assert.h>")
    found = trace.of(files | {f"{CPP}/other/assert.h": "#include <executorch/abort.h>"})
    assert rows(found["engines"], "name", "in_use") == [("ncnn", False)]


def test_a_flattened_copy_of_the_engine_is_read(trace):
    copy = {
        f"{CPP}/vendor/llama-graph.cpp": """
            lm_ggml_tensor * llm_graph_context::build_ffn(int layer) const {
            }
            lm_ggml_tensor * llm_graph_context::build_attn_mha(int layer) const {}""",
        f"{CPP}/vendor/cpu/ops.cpp": "\n\nvoid lm_ggml_compute_forward_flash_attn_ext() {}",
    }
    (engine,) = trace.of(project("", '#include "llama.h"') | copy)["engines"]
    seen = [hop for hop in engine["hops"] if hop["basis"] == "seen"]
    assert rows(seen, "role", "line") == [("mha", 3), ("attention", 2), ("ffn", 1)]


def test_ndk_build(trace):
    found = trace.of(
        project("", "#include <onnxruntime_cxx_api.h>")
        | {
            "app/build.gradle": APP["app/build.gradle"].replace("CMakeLists.txt", "Android.mk"),
            f"{CPP}/Android.mk": """
                LOCAL_MODULE := chat
                LOCAL_SRC_FILES := \\
                    jni.cpp
                include $(BUILD_SHARED_LIBRARY)""",
        }
    )
    assert rows(found["natives"], "library", "engine") == [("libchat.so", "ONNX Runtime")]


def test_an_unknown_engine_gets_the_first_four_hops(trace):
    found = trace.of(project("find_package(Brainy)\ntarget_link_libraries(chat Brainy::core)", ""))
    assert found["engines"] == []
    assert rows(found["app_code"], "file") == ["app/src/main/Chat.kt"]
    assert rows(found["dependencies"], "coordinate", "in_use") == [("Brainy", True)]
    assert rows(found["natives"], "bound", "library") == [(True, "libchat.so")]
    assert "No inference engine that depute knows was found, but it has other" in trace.text(".")
