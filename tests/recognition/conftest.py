import pytest
from support.commands import run_command

from nearkin.data import open_model
from nearkin.recognition.recognizer import Recognizer


@pytest.fixture(scope="package")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("drawing") / "digits.nearkin"
    run_command("fit", "digits", "--features", "handwriting", "-k", 5, "-o", path)
    return path


@pytest.fixture
def recognizer(model_path):
    return Recognizer(open_model(model_path))
