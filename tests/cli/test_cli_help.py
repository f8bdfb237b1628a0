"""What --help and the manual say of each command."""

import re
import shlex

import pytest
from cli_helpers import BATCH, CPU, REMOTE, help_flags

from support.cli import ROOT

PAGES = ("cli.md", "managing.md", "project.md", "signatures.md", "service.md", "install.md")
MANUAL = "".join((ROOT / "docs" / name).read_text() for name in PAGES)


@pytest.fixture
def commands(preheat):
    names = re.findall(r"^  ([a-z][a-z-]+)  +[A-Z]", preheat.call("--help").stdout, re.MULTILINE)
    assert {"build", "ls", "config"} <= set(names)
    return names


def test_every_command_has_examples_that_parse(preheat, commands):
    for command in [[], *([name] for name in commands)]:
        examples = preheat.call(*command, "--help").stdout.partition("\nExamples:\n")[2].split("\n\n")[0].splitlines()
        assert examples, command
        for example in examples:
            words = shlex.split(example.partition("preheat ")[2])
            assert words[: len(command)] == command
            if {"serve", "--server", "--remote"} & set(words):
                # The settings are read after the parsing, and before anything is served or contacted.
                message = preheat.call(*words, "--config", "absent.json", status=2).stderr
                assert "absent.json" in message or "preheat.json" in message, example
            else:
                assert "--help`" not in preheat.call(*words, status=None).stderr, example


def test_the_manual_has_every_flag(preheat, commands):
    for command in commands:
        flags = help_flags(preheat, command)
        assert "--json" in flags
        assert [flag for flag in flags - {"--help"} if not re.search(rf"{flag}\b(?!-)", MANUAL)] == [], command


def test_the_manual_has_every_json_field(builder):
    (builder.folder / "preheat.json").write_text('{"models": [{"model": "tuned.onnx", "dims": {"batch": "1..8"}}]}')
    for command in (
        *(("build", "-f", "preheat.json", *more) for more in ((*REMOTE, "--push"), ("--check",))),
        *((name, *what, *REMOTE) for name in ("push", "pull") for what in (("tuned",), ("-f", "preheat.lock"))),
        ("inspect", "dense", "--for", "cuda:sm_80"),
        ("keygen",),
        ("build", "dense.onnx", *CPU, *BATCH),
        ("tune", "dense.onnx", *CPU, *BATCH),
        ("run", "dense", *CPU, "--random-inputs"),
        *((name, "dense") for name in ("inspect", "explain", "tag", "pin", "unpin", "rm")),
        ("import", "dense.heat", "--tag", "dense"),
        ("export", "dense", "-o", "again.heat"),
        ("tag", "dense", "--history"),
        ("verify", "--repair"),
        *((name,) for name in ("ls", "tag", "gc", "stats", "doctor")),
    ):
        result = builder.json(*command, env={"PREHEAT_ALLOW_UNSIGNED": "1"})
        items = [item for value in result.values() if isinstance(value, list) for item in value]
        fields = {*result, *(field for item in items if isinstance(item, dict) for field in item)}
        assert [field for field in fields if f"`{field}`" not in MANUAL] == [], command


def test_an_unknown_command_lists_the_known_ones(preheat, commands):
    assert f"there is no command 'list'; the commands are {', '.join(commands)}" in preheat.refusal("list", "--json")


def test_help_is_also_a_word(preheat):
    for command in ((), ("build",)):
        assert preheat.call("help", *command).stdout == preheat.call(*command, "--help").stdout
