"""`kfuzz schema`, which prints the JSON Schema of kfuzz.toml."""

import json

import typer

from kfuzz.operators.registry import KERNELS
from kfuzz.project.schema import json_schema


def schema() -> None:
    """Print the JSON Schema of kfuzz.toml, for editors. It includes your own kernels' settings."""
    typer.echo(json.dumps(json_schema(KERNELS.values()), indent=2))
