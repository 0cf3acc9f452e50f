"""Writes openapi/openapi.json from the routes and schemas:  .venv/bin/python scripts/write_openapi.py"""

import json
from pathlib import Path

from cumulant_service.server.app import describe_app

target = Path(__file__).parents[1] / "openapi" / "openapi.json"
target.write_text(json.dumps(describe_app().openapi(), indent=2) + "\n")
