"""The private parts of CPython that the core relies on. The stress tests cover those of `fork`."""

import importlib
import multiprocessing

from oploom._base import _cpython


def test_a_setting_follows_the_environment(monkeypatch):
    read = _cpython.setting("OPLOOM_SOME_SETTING")
    assert read() == ""
    monkeypatch.setenv("OPLOOM_SOME_SETTING", "é")
    assert read() == "é"


def test_a_module_is_being_imported_until_its_last_line(tmp_path, monkeypatch):
    code = "import sys\nfrom oploom._base import _cpython\nduring = _cpython.is_being_imported(sys.modules[__name__])"
    (tmp_path / "half_way.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("half_way")
    assert (module.during, _cpython.is_being_imported(module)) == (True, False)


def test_a_new_process_inherits_what_this_one_hands_down(monkeypatch):
    monkeypatch.setitem(_cpython.this_process()[0], "handed down", 7)
    process = multiprocessing.Process()
    assert 7 in [inherited.get("handed down") for inherited in _cpython.made_processes()]
    assert process._config["handed down"] == 7
