import pytest

from hashfed import HashfedError
from hashfed_sim.output import replacing


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def run(folder, files, command="simulate"):
    with replacing(folder, command) as draft:
        write(draft, files)


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_text() for file in folder.rglob("[!.]*.*")}


def test_a_second_run_replaces_the_first_and_leaves_the_users_files(tmp_path):
    run(tmp_path, {"report.html": "old", "runs/a.trec": "old", "qrels/a.qrels": "old"})
    write(tmp_path, {"notes.txt": "mine", "runs/mine.trec": "mine"})
    run(tmp_path, {"report.html": "new"})
    assert contents(tmp_path) == {"report.html": "new", "notes.txt": "mine", "runs/mine.trec": "mine"}
    assert not (tmp_path / "qrels").exists()


def test_a_file_that_the_user_wrote_or_edited_is_kept_under_another_name(tmp_path):
    run(tmp_path, {"report.html": "old"})
    write(tmp_path, {"report.html": "edited", "results.json": "mine"})
    run(tmp_path, {"report.html": "new", "results.json": "new"})
    assert contents(tmp_path) == {
        "report.html": "new",
        "results.json": "new",
        "report.kept1.html": "edited",
        "results.kept1.json": "mine",
    }


def test_a_failed_run_leaves_the_last_results(tmp_path):
    run(tmp_path, {"report.html": "old"})
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path, "simulate") as draft:
        write(draft, {"report.html": "half"})
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"report.html": "old"}


def test_a_file_cannot_be_the_folder(tmp_path):
    write(tmp_path, {"taken": "mine"})
    with pytest.raises(HashfedError, match="--out"):
        run(tmp_path / "taken", {})


def test_one_command_leaves_the_files_of_another(tmp_path):
    run(tmp_path, {"federation.yaml": "data"}, "demo")
    run(tmp_path, {"report.html": "new"})
    assert contents(tmp_path) == {"federation.yaml": "data", "report.html": "new"}
