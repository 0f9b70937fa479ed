"""The notebook that needs transformers, and downloads SmolLM2, runs at a reduced size."""

from tests.test_notebooks import CHAT, execute


def test_the_chat_notebook_runs(tmp_path):
    execute(CHAT, tmp_path)
