import dataclasses
import re
from pathlib import Path

import pytest

from evae.config import Config

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "code",
    re.findall(r"```python\n(.*?)```", (ROOT / "docs/guide.md").read_text(), re.DOTALL),
    ids=lambda code: str(len(code)),
)
def test_the_guides_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert names["model"].summary_["finished"]


def test_the_reference_names_every_option():
    reference = (ROOT / "docs/reference.md").read_text()
    assert [
        field.name for field in dataclasses.fields(Config) if f"`--{field.name.replace('_', '-')}`" not in reference
    ] == []
