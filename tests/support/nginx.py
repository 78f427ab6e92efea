"""A private nginx with TLS, around the block that the manual gives."""

import re
import shutil

import pytest

from tests.support.certificates import self_signed
from tests.support.processes import ROOT
from tests.support.servers import Server, free_port

PREFIX = "/tilegate"


class Nginx(Server):
    def __init__(self, folder, upstream):
        self.program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
        if not self.program:
            pytest.skip("Install nginx, as with `apt install nginx-light`.")
        self.folder, self.port, self.certificate = folder, free_port(), self_signed(folder, "IP:127.0.0.1")
        self.url = f"https://127.0.0.1:{self.port}{PREFIX}"
        [location] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/operating.md").read_text(), re.DOTALL)
        spools = "".join(f"{kind}_temp_path spool;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; {spools}
                server {{
                    listen 127.0.0.1:{self.port} ssl;
                    ssl_certificate {self.certificate.path};
                    ssl_certificate_key {self.certificate.key};
                    location / {{ return 404; }}
                    {location.replace("http://127.0.0.1:8000", upstream)}
                }}
            }}""")

    def start(self):
        self._spawn([self.program, "-p", self.folder, "-c", "nginx.conf", "-e", "error.log"])

    def stop(self):
        self.process.kill()
        self.process.wait()
