"""What `mlflow.pyfunc.load_model` imports. Models in users' MLflow name this module, so it must keep its name."""

from pathlib import Path
from typing import Any

from shardwise.components.predict.model import Model


class _Pyfunc:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """Return a pandas frame with `predict`'s columns. pandas matches rows by their index, so a frame's is kept."""
        import pandas as pd

        predicted = self._model.predict(model_input).to_pandas()
        return predicted.set_axis(model_input.index) if isinstance(model_input, pd.DataFrame) else predicted


def _load_pyfunc(path: str) -> _Pyfunc:
    return _Pyfunc(Model(Path(path)))
