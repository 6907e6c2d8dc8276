"""A verb's frame: options in groups, help in two lengths, and a file of settings."""

import dataclasses
import tomllib
from collections.abc import Callable
from typing import Any

import click

from beam_clf.errors import UsageError

Values = dict[str, Any]


class Option(click.Option):
    """An option that is None unless it is given, so that each default has one home."""

    def __init__(self, *names: str, **settings: Any) -> None:
        if "required" not in settings:
            settings.setdefault("default", None)
        super().__init__(names, **settings)


@dataclasses.dataclass(frozen=True)
class Group:
    title: str
    options: list[Option]

    def given(self, values: Values) -> Values:
        names = [option.name for option in self.options if option.name]
        return {name: values[name] for name in names if values.get(name) not in (None, ())}

    def flags(self, values: Values) -> list[str]:
        return [option.opts[0] for option in self.options if option.name in self.given(values)]


class Verb(click.Command):
    """A command whose help starts with everyday options, and that leaves unknown ones to Beam."""

    ignore_unknown_options = True

    def __init__(self, run: Callable[[Values], int | None], *groups: Group) -> None:
        self.groups = groups
        inputs = click.Argument(["inputs"], nargs=-1, type=click.UNPROCESSED, metavar="INPUT...")
        everything = Option(
            "--help-all", is_flag=True, is_eager=True, expose_value=False, callback=self._help_all
        )
        super().__init__(
            run.__name__,
            callback=lambda **values: run(values),
            params=[inputs, *(option for group in groups for option in group.options), everything],
            help=run.__doc__,
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        shown = len(self.groups) if ctx.meta.get("help-all") else 1
        for group in self.groups[:shown]:
            with formatter.section(group.title):
                records = (option.get_help_record(ctx) for option in group.options)
                formatter.write_dl([record for record in records if record], col_max=32)
        formatter.write_paragraph()
        if more := ", ".join(group.title.lower() for group in self.groups[shown:]):
            formatter.write_text(f"--help-all also shows the options for {more}.")
        formatter.write_text("Beam's own flags (--runner, --direct_num_workers, ...) work too.")

    def _help_all(self, ctx: click.Context, _: click.Parameter, asked: bool) -> None:
        if asked:
            ctx.meta["help-all"] = True
            click.echo(ctx.get_help())
            ctx.exit()


def verb(*groups: Group) -> Callable[[Callable[[Values], int | None]], Verb]:
    return lambda run: Verb(run, *groups)


def load_config(ctx: click.Context, _: click.Parameter, path: str | None) -> str | None:
    """A TOML file's keys are the options' names. The command line wins over it."""
    if path is None:
        return None
    from beam_clf import storage

    with storage.explained("read", path), storage.open_read(path) as file:
        try:
            settings = tomllib.loads(file.read().decode("utf-8-sig"))
        except ValueError as error:
            raise UsageError(f"{path} is not valid TOML: {error}") from None
    known = {parameter.opts[0].lstrip("-"): parameter for parameter in ctx.command.params}
    ctx.meta["beam"] = settings.pop("beam", {})
    ctx.default_map = {}
    for key, value in settings.items():
        if (parameter := known.get(key.replace("_", "-"))) is None:
            raise UsageError(f"{path}: {key} is not an option of {ctx.info_name}")
        many = parameter.multiple or parameter.nargs == -1
        ctx.default_map[str(parameter.name)] = [value] if many and isinstance(value, str) else value
    return path


def required(name: str, metavar: str, help: str) -> Option:
    return Option(name, required=True, metavar=metavar, help=help)


def many(*names: str, metavar: str, help: str) -> Option:
    return Option(*names, multiple=True, default=(), metavar=metavar, help=help)


def split_list(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


def share(typed: str | float) -> float:
    """0.001 or 0.1%."""
    number = str(typed).strip()
    try:
        return float(f"{number[:-1].strip()}e-2" if number.endswith("%") else number)
    except ValueError:
        raise ValueError(f"{typed!r} is not a share, such as 0.001 or 0.1%") from None
