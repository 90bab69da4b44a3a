import pytest
from support.loading import load_instead
from support.models import MockModel, says

from maskwright.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and gives its status, output and error output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VLLM_API_KEY", raising=False)

    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(arguments)
        return caught.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def model(monkeypatch, tokenizer, vocabulary):
    """A mock that is loaded whichever model is named. `loads` has the config and settings of each load."""
    model = MockModel(len(tokenizer), says(vocabulary, "Hello world"), context=4096)
    model.loads = load_instead(monkeypatch, model, tokenizer)
    return model
