"""Read the record of a store of format version 1. The store itself is never changed."""

import re
from typing import Any

from sfhdask.store.files import as_json

_RECIPE_KEYS = {"input files": "input_files", "earlier steps": "inputs"}
_SAMPLE_KEYS = {"history": "history", "selection": "histories"}


def upgraded_record(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had phrases for keys where version 2 has nested tables."""
    groups = {
        name: group | {"recipe": group["recipe"] and _recipe(group["recipe"])}
        for name, group in stored["groups"].items()
    }
    notes = as_json(stored["notes"])
    notes.get("job", {}).pop("cluster", None)  # which may hold credentials
    return stored | {"groups": groups, "notes": notes, "premises": _premises(stored["premises"])}


def _recipe(recipe: dict[str, Any]) -> dict[str, Any]:
    return {_RECIPE_KEYS.get(key, key): value for key, value in recipe.items()}


def _premises(phrased: dict[str, Any]) -> dict[str, Any]:
    if not phrased:
        return {}
    premises = {
        "seed": phrased["seed"],
        "first_sample": phrased["first sample"],
        "catalog_groups": phrased["catalogue"],
        "catalog": {},
        "samples": {},
    }
    for phrase, value in phrased.items():
        if part := re.fullmatch(r"catalogue \((\w+)(?: attributes|/(.+))\)", phrase):
            group = premises["catalog"].setdefault(part[1], {"variables": {}})
            if part[2]:
                group["variables"][part[2]] = value
            else:
                group["attributes"] = value
        elif part := re.fullmatch(r"(history|selection) for the sample '(.+)'", phrase):
            premises["samples"].setdefault(part[2], {})[_SAMPLE_KEYS[part[1]]] = value
    return premises
