from tests.browser import page
from tests.identity.conftest import embedder, identifier, isolated_data_home, model_directory

__all__ = ["embedder", "identifier", "isolated_data_home", "model_directory", "page"]
