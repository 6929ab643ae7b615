import subprocess

import pytest

from tests.harness import ROOT


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, uncommitted changes included, as Git for Windows may check it out: no links, and CRLF."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", f"--git-dir={folder}/.git", f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email=test"]
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    subprocess.run([*git, "add", "--all"], cwd=ROOT, check=True)
    subprocess.run([*git, "commit", "--quiet", "--no-gpg-sign", "--message=test"], cwd=ROOT, check=True)
    (folder / ".git/info/attributes").write_text("* text=auto eol=crlf\n")  # which overrules our .gitattributes
    subprocess.run(["git", "-c", "core.symlinks=false", "reset", "--quiet", "--hard"], cwd=folder, check=True)
    assert (folder / "src/letterpress/model").is_file() and b"\r\n" in (folder / "Dockerfile").read_bytes()
    return folder
