import re

import pytest
from support import EXAMPLES

BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in (EXAMPLES.parent / "README.md", *EXAMPLES.parent.glob("docs/*.md"))
    if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(BLOCK.findall(page.read_text())), {"__name__": "example"})
    assert capsys.readouterr().out.strip()
