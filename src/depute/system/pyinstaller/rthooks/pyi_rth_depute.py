"""Runs before a frozen program's own code, and lets that program stand in for `python`.

It shares the program's globals, so it leaves nothing in them.
"""


def _serve_if_asked() -> None:
    import sys
    from importlib import import_module

    vars(sys)["_depute_child_flag"] = flag = "--depute-child"  # for `depute.system.process`
    if len(sys.argv) == 3 and sys.argv[1] == flag and sys.argv[2].startswith("depute."):
        import_module(sys.argv[2]).serve()
        sys.exit()


_serve_if_asked()
del _serve_if_asked
