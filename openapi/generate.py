"""Write `openapi.json` from the routes. `make openapi` runs this."""

import json
from pathlib import Path

from tilegate.service.app import specification

Path(__file__).with_name("openapi.json").write_text(json.dumps(specification(), indent=2) + "\n")
