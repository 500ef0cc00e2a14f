"""Generate the JSON Schema of sweep files, for editors, from the classes that validate them."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, get_args

from pydantic import BaseModel

from chainsets.targets import TARGETS
from orchestrator.sweep.config import SweepFileConfig, Tracker
from orchestrator.sweep.search_space import RANGE_KINDS
from trainables.alphabets import ALPHABETS
from trainables.inputs import CONCATENABLE_INPUTS
from trainables.registry import INPUTS, MODELS
from trainables.settings import Settings, resolve_settings_class
from trainables.target_settings import ANGLE_CHOICES

Schema = dict[str, Any]

_PLUGIN_NAME: Schema = {
    "type": "string",
    "pattern": ":",
    "description": "A user-defined class, as module:attribute.",
}
_INPUT_PATTERN = f"({'|'.join(CONCATENABLE_INPUTS)})"
_BIN_WIDTHS = [360 / bins for bins in range(360, 1, -1) if 360 % (360 / bins) == 0]
_TEXT: Schema = {"type": ["string", "number"]}

# For a field with a validator, pydantic emits its own keywords instead of JSON Schema's.
_BOUND_KEYWORDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}

_CUSTOM_SCHEMAS: dict[str, list[Schema]] = {
    "model": [{"enum": list(MODELS)}, _PLUGIN_NAME],
    "input": [
        {"enum": list(dict.fromkeys([*CONCATENABLE_INPUTS, *INPUTS]))},
        {"type": "string", "pattern": rf"^{_INPUT_PATTERN}( *\+ *{_INPUT_PATTERN})+$"},
        _PLUGIN_NAME,
    ],
    "target": [{"enum": [*TARGETS, "joint", None]}, {"type": "string"}],
    "angle": [{"enum": list(ANGLE_CHOICES)}],
    "resolution": [{"enum": [int(width) if width % 1 == 0 else width for width in _BIN_WIDTHS]}],
    "train_chains": [
        {"type": "integer", "minimum": 1},
        {"enum": ["all", None]},
        {"type": "string", "pattern": r"^[0-9.]+ *%$"},
    ],
    "alphabet": [
        {"enum": [*ALPHABETS, None]},
        {"type": "string", "pattern": "^[A-Za-z,| ]+$"},
        {"type": "array", "items": {"type": "string"}},
    ],
    "mask_offsets": [
        {"type": ["integer", "string", "null"]},
        {"type": "array", "items": {"type": ["integer", "string"]}},
    ],
    "capacity": [{"type": "string", "pattern": "^[0-9]+ *[xX×] *[0-9]+$", "examples": ["64x4"]}],
    "dilations": [{"type": ["string", "integer"], "pattern": "^[0-9]+(-[0-9]+)*$"}],
}
"""Schemas of the settings whose validators are stricter than their types."""

_CHOICES: Schema = {"type": "array", "minItems": 1}
_RANGE_BOUNDS: Schema = {"type": "array", "minItems": 2, "maxItems": 2, "items": {"type": "number"}}
_RANGE: Schema = {
    "type": "object",
    "properties": {kind: _CHOICES if kind == "choice" else _RANGE_BOUNDS for kind in RANGE_KINDS},
    "additionalProperties": False,
    "minProperties": 1,
    "maxProperties": 1,
}


def build_sweep_schema() -> Schema:
    """Return the schema of every key and setting. Only `plan_sweep` checks them against data."""
    settings = _collect_settings()
    references = {name: {"$ref": f"#/definitions/{name}"} for name in settings}
    axes = {name: _build_axis(value) | settings[name][1] for name, value in references.items()}
    section = {"type": ["object", "null"], "properties": axes}
    known_keys = {"$ref": "#/definitions/known"}
    plugin_model = _require_key("model", {"anyOf": [_PLUGIN_NAME, _require_item(_PLUGIN_NAME)]})
    keys = dict(_iterate_fields(SweepFileConfig)) | {
        "name": _TEXT,
        "model": _allow_list(references["model"]),
        "grid": _allow_list({"$ref": "#/definitions/settings"}),
        "training": {"allOf": [{"$ref": "#/definitions/settings"}]},
        "include": _allow_list(_TEXT),
        "skip_without": _allow_list(_TEXT),
        "tracking": _allow_list({"enum": [*get_args(Tracker), "none", None]}),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A torsweep sweep file",
        "type": "object",
        "properties": {
            name: schema | _get_description(SweepFileConfig, name) for name, schema in keys.items()
        },
        "additionalProperties": False,
        # The settings of a user-defined model are unknown, so any key is allowed with one.
        "if": {
            "anyOf": [
                plugin_model,
                _require_key("training", plugin_model),
                _require_key("grid", {"anyOf": [plugin_model, _require_item(plugin_model)]}),
            ]
        },
        "else": {
            "properties": {
                "training": known_keys,
                "grid": {"allOf": [known_keys], "items": known_keys},
            }
        },
        "definitions": {
            "settings": section,
            "range": _RANGE,
            "known": {"properties": dict.fromkeys(axes, True), "additionalProperties": False},
            **{name: {"anyOf": schemas} for name, (schemas, _) in settings.items()},
        },
    }


def _collect_settings() -> dict[str, tuple[list[Schema], Schema]]:
    """Return each setting's schemas over all models, and its description."""
    classes = {model: resolve_settings_class(model) for model in MODELS}
    schemas: dict[str, list[Schema]] = {}
    for model_class in classes.values():
        for name, schema in _iterate_fields(model_class):
            if schema not in schemas.setdefault(name, []):
                schemas[name].append(schema)

    del schemas["fold"]  # A sweep sets it from `folds`.

    def describe_setting(name: str) -> Schema:
        if name in Settings.model_fields:
            return _get_description(Settings, name)
        lines = (
            f"For {model}. {_get_description(model_class, name).get('description', '')}".strip()
            for model, model_class in classes.items()
            if name in model_class.model_fields
        )
        return {"description": "\n".join(lines)}

    return {
        name: (_CUSTOM_SCHEMAS.get(name, schemas[name]), describe_setting(name)) for name in schemas
    }


def _iterate_fields(model_class: type[BaseModel]) -> Iterator[tuple[str, Schema]]:
    for name, schema in model_class.model_json_schema()["properties"].items():
        keywords = (key for key in schema if key not in ("title", "default", "before"))
        yield name, {_BOUND_KEYWORDS.get(key, key): schema[key] for key in keywords}


def _get_description(model_class: type[BaseModel], name: str) -> Schema:
    """Return a field's docstring. pydantic's `use_attribute_docstrings` would slow every start."""
    for parent in model_class.__mro__[: model_class.__mro__.index(BaseModel)]:
        (definition,) = ast.parse(inspect.getsource(parent)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(field)), ast.Expr(ast.Constant(text)) if field == name:
                    return {"description": text}
    return {}


def _build_axis(value: Schema) -> Schema:
    return {"anyOf": [*_allow_list(value)["anyOf"], {"$ref": "#/definitions/range"}]}


def _allow_list(value: Schema) -> Schema:
    return {"anyOf": [value, {"type": "array", "minItems": 1, "items": value}]}


def _require_item(item: Schema) -> Schema:
    return {"type": "array", "contains": item}


def _require_key(key: str, value: Schema) -> Schema:
    return {"type": "object", "required": [key], "properties": {key: value}}
