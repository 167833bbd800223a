from tests.inference.exported_models import get_model_files  # noqa: F401
