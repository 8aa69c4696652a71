import contextlib
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

# This launcher only forks, and with these transports nothing opens a network port.
LAUNCHER = shutil.which("mpiexec.gforker", path=Path(sys.executable).parent)
ENVIRONMENT = {"UCX_TLS": "self,sm"}
TIMEOUT = 180


@pytest.fixture(scope="session")
def launch():
    """A context with Python running on that many ranks. What is left of the job at its end is killed."""
    if LAUNCHER is None:
        pytest.skip("needs the package mpich")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPLOOM_")}

    @contextlib.contextmanager
    def started(count, folder, *args, **environment):
        command = [LAUNCHER, "-n", str(count), sys.executable, *map(str, args)]
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = inherited | ENVIRONMENT | environment
        with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **options) as job:
            job.finish = lambda: subprocess.CompletedProcess(command, *_outcome(job))
            try:
                yield job
            finally:
                if job.poll() is None:
                    os.killpg(job.pid, signal.SIGKILL)

    return started


def _outcome(job):
    stdout, stderr = job.communicate(timeout=TIMEOUT)
    return job.returncode, stdout, stderr


@pytest.fixture
def mpiexec(launch, tmp_path):
    """Runs Python, or `code`, on that many ranks in the test's own folder."""

    def run(count, *args, code=None, check=True, **environment):
        if code:
            (tmp_path / "script.py").write_text(textwrap.dedent(code))
        with launch(count, tmp_path, *(["script.py"] if code else []), *args, **environment) as job:
            result = job.finish()
        assert (result.returncode == 0) == check, result.stderr
        return result

    return run
