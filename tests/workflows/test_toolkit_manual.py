import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/toolkit.md"


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), PAGE.name, "exec"), {})
    assert (tmp_path / "tuned.tflite").exists()
