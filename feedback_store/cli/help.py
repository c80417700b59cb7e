"""`--help` as other commands have it. Typer's own shows Python's types, as in `--json <bool>`."""

from collections import defaultdict
from pathlib import Path
from typing import Any, get_args, get_type_hints

from typer.core import TyperCommand

_VALUES = {int: "N", float: "N", Path: "PATH"}


class PlainCommand(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(_usage(one) for one in self.params if one.param_type_name == "argument")]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Arguments=[], Options=[])
        parameters: list[Any] = self.get_params(ctx)
        hints = get_type_hints(self.callback)
        for one in parameters:
            if one.param_type_name == "argument":
                sections["Arguments"].append((_name(one), one.help or ""))
            else:
                sections[getattr(one, "rich_help_panel", None) or "Options"].append(
                    (_flags(one, hints.get(one.name)), _explanation(one))
                )
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _name(argument: Any) -> str:
    return str(argument.metavar or argument.name.upper())


def _usage(argument: Any) -> str:
    name = _name(argument) + ("" if argument.nargs == 1 else "...")
    return name if argument.required else f"[{name}]"


def _flags(option: Any, hint: Any) -> str:
    flags = ", ".join([*option.opts, *option.secondary_opts])
    value = next((name for kind, name in _VALUES.items() if kind in (hint, *get_args(hint))), "TEXT")
    return flags if option.is_flag else f"{flags} {option.metavar or value}"


def _explanation(option: Any) -> str:
    has_default = option.default is not None and not option.is_flag
    return f"{option.help or ''}" + (" Required." if option.required else f" Default: {option.default}" * has_default)
