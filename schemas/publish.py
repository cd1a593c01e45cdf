"""Writes the JSON Schemas from the models: `make schemas`. A test keeps the two in step."""

import json
import sys
from pathlib import Path

from pydantic import BaseModel

from runclerk.schemas import config_model, documents

MODELS: dict[str, type[BaseModel]] = {
    "manifest": documents.Manifest,
    "plain-run": documents.PlainRun,
    "ralph-run": documents.RalphRun,
    "octopus-meta": documents.OctopusMeta,
    "octopus-index": documents.OctopusIndex,
    "octopus-review-status": documents.OctopusReviewStatus,
    "octopus-bundle": documents.OctopusBundle,
    "harness-result": documents.HarnessResult,
    "harness-session": documents.HarnessSession,
    "harness-runs-index": documents.HarnessRunsIndex,
    "harness-latest": documents.HarnessLatest,
    "settings": config_model.SettingsFile,
}


def render(name: str) -> str:
    """Return the text of the JSON Schema with this name."""
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **MODELS[name].model_json_schema(),
    }
    return json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    for schema_name in MODELS:
        Path(sys.argv[1], f"{schema_name}.schema.json").write_text(render(schema_name))
