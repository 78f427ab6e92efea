"""What becomes of a board that is right, wrong, flaky or broken. Each is made of local commands."""

import re
from functools import partial

import pytest

import tilegate
from tests.support.devices import BAD_TANH, board_file, checked_layers, layers
from tests.support.processes import ROOT, eventually, is_alive
from tilegate.devices import check_health, find_device, run_order


@pytest.fixture
def board(tmp_path, runtime):
    return partial(board_file, tmp_path, "board", runtime)


def answer(path, **how):
    return run_order(checked_layers().order(), find_device(path), **how)


def resets(tmp_path):
    log = tmp_path / "board" / "resets"
    return len(log.read_text().split()) if log.exists() else 0


def test_a_sound_board_passes_and_is_described(board, tmp_path):
    path = board(run="echo Welcome; ./program {arguments}; echo Bye", identify="echo Rev B", toolchain="echo cc 1.0")
    found = answer(path)
    assert (found.name, found.status, found.identity, found.toolchain) == ("board", "passed", "Rev B", "cc 1.0")
    [run] = found.runs
    assert run.seconds > 0 and run.estimated_cycles == checked_layers().report.runs[0].cycles
    assert "./program weights.bin inputs.bin" in found.log and resets(tmp_path) == 0


def test_a_wrong_kernel_is_named_with_its_origin(board):
    report = tilegate.check(layers(), devices=[board(before_build=BAD_TANH)]).report
    assert (report.verdict, report.blame.pass_, report.blame.device) == ("failed", None, "board")
    assert "squash" in report.blame.origin and not {"first", "third"} & set(report.blame.origin)
    assert report.blame.function in report.summary and "squash" in report.summary
    assert report.devices[0].mismatch.tensor == "y"


def test_a_board_that_is_wrong_once_is_flaky(board, tmp_path):
    garble = "mkdir once 2>/dev/null && printf '\\177' | dd of=inputs.bin bs=1 seek=43 conv=notrunc 2>/dev/null"
    found = answer(board(run=f"{{ {garble}; ./program {{arguments}}; }}"))
    assert (found.status, found.cause, resets(tmp_path)) == ("not_run", "flaky", 1)


def test_a_board_that_gets_everything_wrong_is_broken_and_blames_no_kernel(board):
    path = board(before_build="sed -i 's/tg_store(/if (0) tg_store(/' kernels.c")
    found = answer(path)
    assert (found.status, found.cause, found.kernel) == ("not_run", "broken", None)
    assert "health check" in found.message and check_health(find_device(path)).status == "failed"


def test_a_hang_is_ended_reset_and_tried_again(board, tmp_path):
    hang = "if mkdir once; then sleep 600 & echo $! > pid; wait; fi"
    found = answer(board(run=f"{{ {hang}; ./program {{arguments}}; }}", seconds=2), attempts=2)
    assert (found.status, resets(tmp_path)) == ("passed", 1)
    eventually(lambda: not is_alive(int((tmp_path / "board" / "pid").read_text())))


@pytest.mark.parametrize(
    ("commands", "words"),
    [
        ({"run": "kill -SEGV $$ # {arguments}"}, "killed by signal 11"),
        ({"run": "true {arguments}"}, "stops short"),
        ({"run": "./program {arguments} | head -c 100"}, "truncated"),
        ({"copy": "echo no route to host >&2; exit 1"}, "no route to host"),
        ({"build": "no-such-compiler"}, "build command exited with status 127"),
    ],
)
def test_a_broken_board_gives_no_answer(board, commands, words):
    found = answer(board(**commands))
    assert (found.status, found.cause) == ("not_run", "broken") and words in found.message


def test_a_broken_board_makes_the_verdict_error(board):
    report = tilegate.check(layers(), devices=["onnxruntime", board(identify="exit 1")]).report
    assert (report.verdict, report.blame) == ("error", None)
    assert [each.status for each in report.devices] == ["passed", "not_run"]


def test_a_program_that_failed_its_checks_never_reaches_a_board(board, tmp_path):
    report = tilegate.check(layers(), inject="set-dropped@insert-sync", devices=[board()]).report
    assert (report.blame.pass_, report.devices[0].status) == ("insert-sync", "not_run")
    assert not any((tmp_path / "board").iterdir())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[commands]\nbuild = 'make'", "commands.run: Field required"),
        ("[commands]\nbuild = 'make'\nrun = './program'", "arguments"),
        ("timeout = 3\n[commands]\nbuild = 'make'\nrun = './program {arguments}'", "timeout: Extra"),
        ("name = ", "is not valid TOML"),
    ],
)
def test_a_wrong_device_file_is_rejected_by_key(tmp_path, text, words):
    (tmp_path / "b.toml").write_text(text)
    report = tilegate.check(layers(), devices=[tmp_path / "b.toml"]).report
    assert report.verdict == "rejected" and words in report.summary


def test_a_board_file_may_come_from_windows(tmp_path):
    path = tmp_path / "LAB1.TOML"
    path.write_bytes(b"\xef\xbb\xbflabels = ['arm']\r\n[commands]\r\nbuild = 'make'\r\nrun = 'go {arguments}'\r\n")
    driver = find_device(str(path))
    assert (driver.name, driver.labels) == ("LAB1", ["arm"])


def test_a_boards_commands_see_what_ssh_and_adb_need_and_none_of_the_services_secrets(board, monkeypatch):
    for name in ("AWS_SECRET_ACCESS_KEY", "TILEGATE_TOKEN", "PGPASSWORD", "POSTGRES_PASSWORD", "CELERY_BROKER_URL"):
        monkeypatch.setenv(name, "hunter2")
    for name in ("SSH_AUTH_SOCK", "ANDROID_SERIAL"):
        monkeypatch.setenv(name, "needed")
    log = answer(board(identify="env | grep -e hunter -e needed; exit 1")).log
    assert "SSH_AUTH_SOCK=needed" in log and "ANDROID_SERIAL=needed" in log and "hunter2" not in log


def test_the_manuals_device_files_load_and_its_stand_in_is_healthy(tmp_path, runtime):
    texts = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "devices.md").read_text("utf-8"), re.DOTALL)
    (folder := tmp_path / "a folder").mkdir()
    for number, text in enumerate(texts):
        (folder / f"{number}.toml").write_text(text.replace('"make"', f'"cp {runtime}/*.o . && make"'))
    _ssh, stand_in, _adb, _provider = map(find_device, sorted(folder.iterdir()))
    assert check_health(stand_in).status == "passed"
