"""Git's folders, in the forms that git itself gives them."""

import pytest

from depute.trace.formats import sandbox
from tests.support.android import commit, pin, write
from tests.support.environments import call

pytest.importorskip("dulwich")
from depute.trace.formats import git

AUTHOR = "-c", "user.name=test", "-c", "user.email=test@example.com"
PINNED = "0123456789abcdef0123456789abcdef01234567"


def run(folder, *arguments):
    return call("git", *AUTHOR, *arguments, cwd=folder).strip()


@pytest.fixture
def checkout(tmp_path):
    folder = write(tmp_path / "checkout", {"a.txt": "a"})
    commit(folder, "earlier")
    run(folder, "commit", "--allow-empty", "-m", "Second")
    run(folder, "tag", "plain")
    run(folder, "tag", "-m", "A release", "releases/annotated")
    return folder


@pytest.mark.parametrize(
    "command",
    ["status", "pack-refs --all", "repack -a -d", "checkout --detach", "worktree add ../linked"],
)
def test_the_commit_and_its_tags(checkout, command):
    run(checkout, *command.split())
    folder = checkout.with_name("linked") if "linked" in command else checkout
    assert (head := git.head(folder)) == run(folder, "rev-parse", "HEAD")
    assert git.tags_at(folder, head) == ["plain", "releases/annotated"]


@pytest.mark.parametrize("version", "234")
def test_each_version_of_the_index(checkout, version):
    write(checkout, {"third/party.txt": ""})
    run(checkout, "add", "--intent-to-add" if version == "3" else "--", "third")
    pin(checkout, "third/party/engine", PINNED)
    run(checkout, "update-index", "--index-version", version)
    assert git.pinned(checkout) == {"third/party/engine": PINNED}


def test_the_settings_are_not_read(checkout):
    head = run(checkout, "rev-parse", "HEAD")
    (checkout / ".git/config").write_text("[damaged")
    assert git.head(checkout) == head and git.tags_at(checkout, head)


@pytest.mark.parametrize(("name", "reader"), [("HEAD", git.head), ("index", git.pinned)])
def test_a_damaged_or_missing_file_gives_nothing(checkout, name, reader):
    (checkout / ".git" / name).write_text("DIRC and then junk")
    assert sandbox.attempt(reader, checkout) is None
    (checkout / ".git" / name).unlink()
    assert sandbox.attempt(reader, checkout) is None
