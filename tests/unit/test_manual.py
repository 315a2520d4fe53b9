"""The manual's reference is current, its examples work, and its links lead somewhere."""

import re
import runpy
import shlex
import tomllib
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import pytest

from sctmodels.training.recipe import load_recipe
from sctnode.config import Config
from sctnode.image_files import write_image

ROOT = Path(__file__).parents[2]
PAGES = {path.relative_to(ROOT).as_posix(): path.read_text() for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")
# At the start of a command, or as what Compose, kubectl or torchrun is told to run.
CALL = re.compile(r"(?m)(?:^ *|&& |\| |-- |--no-python |exec node )(?:\w+=\S+ )*(sctnode .*?)(?= &&| [|>] |$)")

reference = SimpleNamespace(**runpy.run_path(str(ROOT / "docs/make_reference.py")))
COMMANDS = dict(reference.commands())


def blocks(language):
    return [(page, code) for page in sorted(PAGES) for kind, code in FENCED.findall(PAGES[page]) if kind == language]


def keys(section=Config):
    for key, field in section.model_fields.items():
        yield f"{section.__name__}.{key}", field
        if inner := reference.section_in(field.annotation):
            yield from keys(inner)


def split(line):
    """The command that the line calls, and its arguments. Optional ones count as given."""
    words = shlex.split(re.sub(r"[][]", "", line), comments=True)
    name = words.pop(0)
    while words and hasattr(COMMANDS[name], "commands") and not words[0].startswith("-"):
        name += f" {words.pop(0)}"
        assert name in COMMANDS, line
    return COMMANDS[name], words


def test_the_reference_pages_are_current():
    assert [path.name for path, page in reference.pages().items() if path.read_text() != page] == [], "make reference"


def test_every_key_is_described():
    assert [name for name, field in keys() if not field.description] == []
    for name, field in keys():  # a plain record has no table of its own
        for record in filter(is_dataclass, (field.annotation, *get_args(field.annotation))):
            assert [each.name for each in fields(record) if f"`{each.name}`" not in field.description] == [], name


def test_every_command_and_option_has_a_help_text():
    options = {f"{name} {each.opts[0]}": each for name, command in COMMANDS.items() for each in command.params}
    options = {name: each for name, each in options.items() if each.param_type_name == "option"}
    assert [name for name, each in (COMMANDS | options).items() if not each.help] == []


@pytest.mark.parametrize(("page", "code"), blocks("toml"), ids=[page for page, _ in blocks("toml")])
def test_a_toml_example_loads(page, code, tmp_path):
    if "extends" in tomllib.loads(code):
        (tmp_path / "recipe.toml").write_text(code)
        load_recipe(str(tmp_path / "recipe.toml"))
        return
    for secret in re.findall(r'(?m)^\w+_file = "([\w.]+)"', code):
        (tmp_path / secret).write_text("https://example.org")
    Config.model_validate(tomllib.loads(code), context=tmp_path)


def test_each_example_of_a_command_parses():
    lines = [line for _, code in blocks("sh") for line in CALL.findall(code.replace("\\\n", " "))]
    assert len(lines) > 20
    for line in lines:
        command, arguments = split(line)
        command.make_context(line, ["1" if each in ("JOB", "N") else each for each in arguments]).close()


def test_the_commands_and_options_that_the_text_names_exist():
    current = (FENCED.sub("", text) for page, text in PAGES.items() if page != "CHANGELOG.md")
    mentions = [mention for text in current for mention in re.findall(r"`(sctnode\s[^`]+)`", text)]
    assert len(mentions) > 20
    for mention in mentions:
        command, arguments = split(mention)
        known = {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
        assert {each for each in arguments if each.startswith("--")} <= known, mention


@pytest.mark.parametrize("page", sorted({page for page, _ in blocks("python")}))
def test_the_python_of_a_page_runs(page, varian_example, tiny_fraction, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cbct").symlink_to(varian_example.cbct_dir)
    Path("planning").symlink_to(varian_example.planning_dir)
    write_image(Path("cbct.mha"), tiny_fraction.cbct)
    write_image(Path("ct.mha"), tiny_fraction.planning)
    exec(compile("\n".join(code for where, code in blocks("python") if where == page), page, "exec"), {})


def test_each_link_leads_to_a_file_and_a_heading():
    def anchors(path):
        headings = re.findall(r"(?m)^#+ (.*)", FENCED.sub("", path.read_text()))
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", FENCED.sub("", text)):
            target = (ROOT / page).parent / name if name else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page}: {name}#{anchor}")
    assert broken == []
