import subprocess

import pytest

from tests.support.devices import checked_layers, device
from tilegate.codegen import write_sources


@pytest.fixture(scope="session")
def runtime(tmp_path_factory):
    """A folder with the runtime's objects, compiled once for all boards."""
    device("host")
    folder, order = tmp_path_factory.mktemp("runtime"), checked_layers().order()
    write_sources(order.parts[0].module, order.target, folder)
    subprocess.run(["make", "-s", "CFLAGS=-O0"], cwd=folder, check=True)
    for generated in ("program.o", "kernels.o"):
        (folder / generated).unlink()
    return folder
