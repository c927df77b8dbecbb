"""Tells PyInstaller what depute needs. It finds this folder through an entry point."""

import os


def hook_dirs() -> list[str]:
    return [os.path.dirname(__file__)]
