"""config, and where settings come from."""

import json

import pytest
from cli_helpers import listed

SETTINGS = {
    # The flag's words, the variable's text and the file's value, each with what it means.
    "cache": [(["--cache", "/flag"], "/flag"), ("/variable", "/variable"), ("/file", "/file")],
    "read_only_caches": [
        (["--read-only-cache", "/a", "--read-only-cache", "/b"], ["/a", "/b"]),
        ("/c::/d", ["/c", "/d"]),
        (["/e"], ["/e"]),
    ],
    "max_size": [(["--max-size", "none"], None), ("1.5GB", 1_500_000_000), ("10G", 10 << 30)],
    "shared": [(["--shared"], True), ("0", False), (True, True)],
    "verify": [(["--verify", "changed"], "changed"), ("code", "code"), ("all", "all")],
    "trusted_keys": [
        (["--trusted-key", "/a.pub", "--trusted-key", "/b.pub"], ["/a.pub", "/b.pub"]),
        ("/c.pub:/d.pub", ["/c.pub", "/d.pub"]),
        ("/e.pub", ["/e.pub"]),
    ],
    "sign_key": [(["--sign-key", "/a.key"], "/a.key"), ("/b.key", "/b.key"), ("/c.key", "/c.key")],
    "remote": [(["--remote", "/folder"], "/folder"), ("s3://bucket/a", "s3://bucket/a"), ("oci://h/r", "oci://h/r")],
    "remote_timeout": [(["--remote-timeout", "2m"], 120), ("45", 45), (7, 7)],
    "rank_timeout": [(["--rank-timeout", "2m"], 120), ("45", 45), (7, 7)],
    "allow_unsigned": [(["--allow-unsigned"], True), ("no", False), (True, True)],
    "nvrtc": [(["--nvrtc", "/flag"], "/flag"), ("/variable", "/variable"), ("/file", "/file")],
}
UNSET = {"PREHEAT_CACHE": ""}


@pytest.fixture
def config(preheat):
    path = preheat.folder / "xdg/preheat/config.json"
    path.parent.mkdir(parents=True)
    return path


@pytest.mark.parametrize("name", SETTINGS)
def test_a_flag_beats_the_environment_which_beats_the_file(preheat, config, name):
    (flags, by_flag), (text, by_variable), (value, by_file) = SETTINGS[name]
    variable = f"PREHEAT_{name.upper()}"
    assert preheat.json("config", env=UNSET)[name]["source"] == "default"
    config.write_text(json.dumps({name: value}))
    for words, env, expected in [
        (flags, {variable: text}, {"value": by_flag, "source": "flag", "from": flags[0]}),
        ([], {variable: text}, {"value": by_variable, "source": "environment", "from": variable}),
        ([], {}, {"value": by_file, "source": "config", "from": str(config)}),
    ]:
        assert preheat.json("config", *words, env=UNSET | env)[name] == expected
        lines = preheat.call("config", *words, env=UNSET | env).stdout.splitlines()
        (line,) = (line for line in lines if line.split()[0] == name)
        assert line.endswith(f"{expected['source']} {expected['from']}")


def test_the_defaults(preheat):
    result = preheat.json("config", env=UNSET | {"XDG_CACHE_HOME": "", "XDG_CONFIG_HOME": "", "HOME": "/nowhere"})
    assert {name: setting["value"] for name, setting in result.items()} == {
        "config": "/nowhere/.config/preheat/config.json",
        "cache": "/nowhere/.cache/preheat",
        "read_only_caches": [],
        "max_size": None,
        "shared": False,
        "verify": "changed",
        "trusted_keys": [],
        "sign_key": None,
        "remote": None,
        "remote_timeout": None,
        "allow_unsigned": False,
        "rank_timeout": 600,
        "nvrtc": None,
    }


def test_paths_in_a_file_start_from_its_folder_or_from_home(stocked):
    (stocked.folder / "etc").mkdir()
    (stocked.folder / "etc/near.json").write_text('{"cache": "../store"}')
    (stocked.folder / "etc/home.json").write_text('{"cache": "~/store"}')
    assert len(listed(stocked, "--config", "etc/near.json", env=UNSET | {"PREHEAT_CONFIG": "absent.json"})) == 5
    assert len(listed(stocked, env=UNSET | {"PREHEAT_CONFIG": "etc/home.json", "HOME": str(stocked.folder)})) == 5
    assert "absent.json" in stocked.refusal("ls", "--config", "absent.json")


def test_a_setting_may_come_before_the_command(stocked):
    assert stocked.json("--cache", "elsewhere", "ls") == {"store": "elsewhere", "variants": []}


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{\r\n  "max_size": "2K"\r\n}\r\n',
        '// for the team\n{"max_size": /* small */ "2 KiB"}',
        '{"max_size": 2048, "verify": null}',
        '{"max_size": "2k", "shared": "False", "read_only_caches": "/modèles"}',
    ],
    ids=["from Windows", "comments", "number", "typed by hand"],
)
def test_the_file_as_people_save_it(preheat, config, text):
    config.write_bytes(text.encode())
    assert preheat.json("config")["max_size"]["value"] == 2048


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{\n"max_size": "2K",\n}', "line 3"),
        ('{"max_size": "2K"}'.encode("utf-16"), "UTF-8"),
        (b"max_size = 2K", "not JSON"),
        (b'["max_size"]', "one JSON object"),
        (b'{"max-size": "2K"}', "unknown setting 'max-size'"),
        (b'{"max_size": "2K", "max_size": "3K"}', "twice"),
        (b'{"max_size": "1,5G"}', "'1,5G'"),
        (b'{"verify": "ALL"}', "use code, changed or all"),
        (b'{"cache": ["/a", "/b"]}', "one value"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(preheat, config, data, cause):
    config.write_bytes(data)
    message = preheat.call("config", env=UNSET, status=2).stderr
    assert str(config) in message and cause in message


def test_a_bad_variable_is_named(preheat):
    assert "$PREHEAT_SHARED is 'maybe'" in preheat.call("ls", env={"PREHEAT_SHARED": "maybe"}, status=2).stderr
    assert "names no key file" in preheat.call("ls", env={"PREHEAT_TRUSTED_KEYS": ":"}, status=2).stderr


def test_config_shows_no_secret(preheat):
    preheat.call("keygen")
    key = (preheat.folder / "preheat.key").read_text()
    body = key.splitlines()[1]
    for text in (key, body):
        for form in ((), ("--json",)):
            env = {"PREHEAT_SIGN_KEY": text, "PREHEAT_REMOTE": "https://ci:pass@word@127.0.0.1/models"}
            shown = preheat.call("config", *form, env=env).stdout
            assert body not in shown and "word" not in shown and "127.0.0.1/models" in shown
