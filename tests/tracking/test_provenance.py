import subprocess

from structclip.tracking.provenance import get_source_tags


def test_the_commit_is_that_of_the_packages_own_checkout(tmp_path):
    def run_git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True).strip()

    (tmp_path / "site-packages").mkdir()
    (tmp_path / "code.py").touch()
    run_git("init", "-q")
    assert "mlflow.source.git.commit" not in get_source_tags(tmp_path)
    run_git("add", "code.py")
    run_git("commit", "-qm", "Start")
    tags = get_source_tags(tmp_path)
    assert (tags["mlflow.source.git.commit"], tags["mlflow.source.git.dirty"]) == (
        run_git("rev-parse", "HEAD"),
        "false",
    )
    (tmp_path / "code.py").write_text("changed")
    assert get_source_tags(tmp_path)["mlflow.source.git.dirty"] == "true"
    assert "mlflow.source.git.commit" not in get_source_tags(tmp_path / "site-packages")
