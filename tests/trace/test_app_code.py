"""What is read from Java and Kotlin."""

from tests.support.android import rows

LM = "com.google.ai.edge.litertlm"


def test_kotlin(trace):
    code = f"""
        package a
        import {LM}.Engine as Brain
        import {LM}.MessageCallback
        /* /* nested */ import org.tensorflow.lite.Interpreter */
        val help = \"\"\"
        import ai.onnxruntime.OrtSession
        \"\"\"
        class Chat(private val brain: Brain) {{
            fun ask() {{
                brain.initialize()
                send(object : MessageCallback {{}}, {LM}.Backend.GPU)
            }}
        }}"""
    found = trace.of({"Chat.kt": code, "Screen.kt": "package a\nclass Screen(val chat: Chat)"})
    chat, screen = found["app_code"]
    assert rows(found["engines"], "name") == ["LiteRT-LM"]
    assert rows(chat["evidence"], "what", "line") == [
        (f"imports {LM}.Engine", 2),
        (f"imports {LM}.MessageCallback", 3),
        (f"refers to {LM}.Backend", 11),
    ]
    assert rows(chat["callbacks"], "name", "line") == [(f"{LM}.MessageCallback", 11)]
    assert rows(chat["calls"], "name", "line") == [("Engine.initialize", 10)]
    assert (screen["file"], screen["through"]) == ("Screen.kt", "Chat.kt")


def test_a_callback_is_the_engines_or_one_that_a_native_takes(trace):
    found = trace.of(
        {
            "Jni.java": "package a; class Jni { native void run(Progress to); }",
            "Progress.java": "package a; interface Progress {}",
            "Screen.java": """
                package a;
                import java.util.*;
                class Screen implements Progress, ClickListener { Jni jni; }""",
        }
    )
    assert rows(found["app_code"][-1]["callbacks"], "name") == ["a.Progress"]


def test_the_imports_that_no_file_defines(trace):
    main = """
        package a;
        import android.os.Bundle;
        import a.R;
        import b.Helper.Inner;
        import static b.Helper.LIMIT;
        import b.*;
        import b.Absent;
        import net.brainy.Model;"""
    found = trace.of({"Main.java": main, "Helper.java": "package b; public class Helper {}"})
    assert rows(found["imports"], "name", "line") == [("b.Absent", 7), ("net.brainy.Model", 8)]


def test_an_app_in_the_engines_package_is_still_an_app(trace):
    code = "package ai.onnxruntime.genai.demo;\nimport ai.onnxruntime.genai.Model;\nclass Main {}"
    lines = "api 'com.microsoft.onnxruntime:onnxruntime-android:1.22.0'"
    found = trace.of_app(lines, {"app/src/main/Main.java": code})
    assert rows(found["engines"], "name", "in_use") == [
        ("ONNX Runtime GenAI", True),
        ("ONNX Runtime", True),
    ]


def test_a_project_with_no_engine_says_so(trace):
    found = trace.of_app("api 'a.b:c:1'", {"app/src/main/Main.java": "class Main {}"})
    assert found["engines"] == found["natives"] == found["app_code"] == []
    assert "No inference engine that depute knows was found." in trace.text(".")
